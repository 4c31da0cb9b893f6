// The Coulomb sum of a periodic structure, over wave vectors.
#pragma once

#include "math/coulomb_sites.hpp"

namespace freshet {

// In a cell with round lengths, waves lie right on the cutoff. Rounding must not decide whether they count.
constexpr double kWaveSlack = 1 + 1e-12;

struct Wave {
  int index[3];
  double vector[3], square;

  FRESHET_INLINE static Wave of(const ReciprocalCell& lattice, int first, int second, int third) {
    Wave wave{{first, second, third}, {}, 0};
    for (int a = 0; a < 3; ++a) {
      const double* row = lattice.inverse.row[a];
      wave.vector[a] = 2 * kPi * (first * row[0] + second * row[1] + third * row[2]);
    }
    wave.square = dot(wave.vector, wave.vector);
    return wave;
  }

  // By its place in a box of waves that is small enough for an int.
  FRESHET_INLINE static Wave at(const ReciprocalCell& lattice, const int* bounds, int place) {
    const int line = place / (bounds[2] + 1), lines = 2 * bounds[1] + 1;
    return of(lattice, line / lines - bounds[0], line % lines - bounds[1], place % (bounds[2] + 1));
  }
  FRESHET_INLINE Offset place(const int* bounds) const {
    return (Offset(index[0] + bounds[0]) * (2 * bounds[1] + 1) + index[1] + bounds[1]) * (bounds[2] + 1) + index[2];
  }

  FRESHET_INLINE bool counts(const Coulomb& sum) const {
    return square > 0 && square <= sum.wave_cutoff * sum.wave_cutoff * kWaveSlack;
  }
  // It also stands for its opposite, unless the box holds that too.
  FRESHET_INLINE double multiplicity() const { return index[2] > 0 ? 2 : 1; }

  // An atom's term in the structure factor. Its phase is exp(i k r).
  template <int Degree>
  FRESHET_INLINE Complex source(const double* moments, Complex phase) const {
    if constexpr (Degree == 0) return phase.conjugate() * moments[0];
    Complex factor{};
    for_each_term<Degree>([&](CartesianTerm term) {
      const double part = moments[term.index()] * term.monomial(vector);
      (term.degree() == 1 ? factor.imaginary : factor.real) += term.degree() == 2 ? -part : part;
    });
    return (factor * phase).conjugate();
  }

  // Adds to a potential's derivatives. `value` is the wave's amplitude times the atom's phase.
  template <int Order>
  FRESHET_INLINE void add_derivatives(Complex value, double* derivatives) const {
    const double turned[4] = {value.real, -value.imaginary, -value.real, value.imaginary};
    for_each_term<Order>(
        [&](CartesianTerm term) { derivatives[term.index()] += turned[term.degree()] * term.monomial(vector); });
  }

  // The potential's amplitude for a structure factor. The forward sweep keeps it, and the backward one adds the
  // virial that comes from the change in the wave's weight.
  FRESHET_INLINE Complex respond(const CoulombWork& work, int structure, int channel, Complex factor,
                                 double* virial) const {
    const double variance = work.sum.width * work.sum.width, inverse_square = 1 / square;
    const Complex amplitude =
        factor * (4 * kPi / work.lattices[structure].volume * exp(-variance * square / 2) * inverse_square);
    const CoulombStructure& own = work.structures[structure];
    Complex& kept = work.spectrum(own, channel)[place(own.bounds)];
    if (!work.backward) return kept = amplitude;
    // Every domain sums all waves, and takes its share.
    const double share = own.count > work.own ? double(work.own) / own.count : 1;
    const double energy = share * multiplicity() * (kept * factor.conjugate()).real;
    add_outer_product(virial, energy * (2 * inverse_square + variance), vector, vector);
    for (int a = 0; a < 3; ++a) virial[a] -= energy;
    return amplitude;
  }
};

}  // namespace freshet
