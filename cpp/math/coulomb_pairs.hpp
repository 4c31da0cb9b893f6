// The Coulomb sum of an open structure, over all pairs of its atoms.
#pragma once

#include "math/coulomb_sites.hpp"

namespace freshet {

// The Boys functions F_n(t), the integrals of s^2n exp(-t s^2) from 0 to 1, give erf(r) / r and its derivatives. Their
// table has a row of kBoysOrders for each t = row / kBoysDensity. Beyond its end, erf is 1.
constexpr int kBoysDensity = 16, kBoysEnd = 44, kBoysSeries = 7, kBoysOrders = 2 * kMaxMultipole + 1 + kBoysSeries;

// Entry n is (1/r d/dr)^n of erf(r / (sqrt(2) width)) / r.
template <int Order>
FRESHET_INLINE void radial_derivatives(const double* table, double inverse_width, double square, double* result) {
  const double exponent = inverse_width * inverse_width / 2, t = exponent * square;
  if (!(t < kBoysEnd)) {
    const double inverse_square = 1 / square;
    result[0] = sqrt(inverse_square);
    FRESHET_UNROLL
    for (int n = 1; n <= Order; ++n) result[n] = -(2 * n - 1) * inverse_square * result[n - 1];
    return;
  }
  const int row = int(t * kBoysDensity + 0.5);
  const double* boys = table + row * kBoysOrders;
  const double shortfall = row * (1.0 / kBoysDensity) - t;
  double factor = 0.7978845608028654 * inverse_width;  // the root of 2 / pi
  FRESHET_UNROLL
  for (int n = 0; n <= Order; ++n, factor *= -2 * exponent) {
    double sum = boys[n + kBoysSeries - 1];
    FRESHET_UNROLL
    for (int k = kBoysSeries - 1; k > 0; --k) sum = boys[n + k - 1] + sum * (shortfall * (1.0 / k));
    result[n] = factor * sum;
  }
}

// From the radial derivatives to the Cartesian ones, by McMurchie and Davidson's recursion.
template <int Order, int Level = Order>
FRESHET_INLINE void cartesian_derivatives(const double* radial, const double* vector, double* result) {
  for_each_term<Order - Level>([&](CartesianTerm term) {
    if (term.degree() == 0) return;
    const int a = term.axis(0);
    double value = vector[a] * result[term.raised(a, -1).index()];
    if (term.powers[a] > 1) value += (term.powers[a] - 1) * result[term.raised(a, -2).index()];
    result[term.index()] = value;
  });
  result[0] = radial[Level];
  if constexpr (Level > 0) cartesian_derivatives<Order, Level - 1>(radial, vector, result);
}

// This many channels share a pair's derivatives.
constexpr int kPairChannels = 2;

template <int Degree>
struct PairFields {
  static constexpr int kTerms = cartesian_terms(Degree);
  FieldTerm of[kPairChannels][kTerms] = {};

  // Adds the fields of every `stride`th site of the structure, from its site `start` on.
  FRESHET_INLINE void add(const CoulombWork& work, int own_site, int first_channel, int start, int stride) {
    const CoulombStructure& structure = work.structures[work.structure_of[own_site]];
    const int site = work.first_own + own_site, left = work.sum.channels - first_channel;
    const double inverse_width = 1 / work.sum.width;
    for (int other = structure.first + start; other < structure.first + structure.count; other += stride) {
      if (other == site) continue;
      double vector[3];
      for (int a = 0; a < 3; ++a) vector[a] = work.position_of(site)[a] - work.position_of(other)[a];
      add_site<false>(work, inverse_width, vector, work.moments_of<Degree>(work.backward, other, first_channel), left);
    }
    if (Degree == 1 && work.sum.point_charges) take_differences(work.sum.step);
  }

  // Completes the fields that a padded mesh has given a site, which still hold its own.
  FRESHET_INLINE static void remove_own(const CoulombWork& work, int own_site, int channel) {
    PairFields rest;
    const double nowhere[3] = {};
    rest.template add_site<true>(work, 1 / work.sum.width, nowhere,
                                 work.moments_of<Degree>(work.backward, work.first_own + own_site, channel), 1);
    FieldTerm* fields = work.fields_of<Degree>(work.backward, own_site, channel);
    FRESHET_UNROLL
    for (int term = 0; term < kTerms; ++term) {
      FieldTerm& part = rest.of[0][term];
      part.value = fields[term].value - part.value;
      for (int a = 0; a < 3; ++a) part.gradient[a] = fields[term].gradient[a] - part.gradient[a];
    }
    if (Degree == 1 && work.sum.point_charges) rest.take_differences(work.sum.step);
    FRESHET_UNROLL
    for (int term = 0; term < kTerms; ++term) fields[term] = rest.of[0][term];
  }

 private:
  // A mesh leaves out the softening.
  template <bool AsOnMesh>
  FRESHET_INLINE void add_site(const CoulombWork& work, double inverse_width, const double* vector,
                               const double* moments, int channels) {
    if constexpr (Degree < 2) {
      if (work.sum.point_charges) return add_point_charges<AsOnMesh>(work, inverse_width, vector, moments, channels);
    }
    add_multipoles(work, inverse_width, vector, moments, channels);
  }

  FRESHET_INLINE void add_multipoles(const CoulombWork& work, double inverse_width, const double* vector,
                                     const double* moments, int channels) {
    constexpr int kOrder = 2 * Degree + 1;
    double radial[kOrder + 1], kernel[cartesian_terms(kOrder)];
    radial_derivatives<kOrder>(work.boys_table, inverse_width, dot(vector, vector), radial);
    cartesian_derivatives<kOrder>(radial, vector, kernel);
    FRESHET_UNROLL
    for (int c = 0; c < kPairChannels; ++c) {
      if (c >= channels) break;
      double derivatives[cartesian_terms(Degree + 1)] = {};
      for_each_term<Degree>([&](CartesianTerm source) {
        const double moment = (source.degree() % 2 ? -1 : 1) * moments[c * kTerms + source.index()];
        for_each_term<Degree + 1>(
            [&](CartesianTerm term) { derivatives[term.index()] += moment * kernel[(source + term).index()]; });
      });
      FieldTerm fields[kTerms];
      set_fields<Degree>(derivatives, fields);
      FRESHET_UNROLL
      for (int term = 0; term < kTerms; ++term) {
        of[c][term].value += fields[term].value;
        add_scaled(of[c][term].gradient, 1, fields[term].gradient);
      }
    }
  }

  // Term 0 holds the potential at the atom, and the others that one step along each axis.
  template <bool AsOnMesh>
  FRESHET_INLINE void add_point_charges(const CoulombWork& work, double inverse_width, const double* vector,
                                        const double* moments, int channels) {
    const double step = work.sum.step, inverse_step = 1 / step, softening = work.sum.softening;
    double charges[kPairChannels][kTerms] = {};
    FRESHET_UNROLL
    for (int c = 0; c < kPairChannels; ++c) {
      if (c >= channels) break;
      FRESHET_UNROLL
      for (int point = 0; point < kTerms; ++point) {
        charges[c][point] = point_charge<Degree>(moments + c * kTerms, point, inverse_step);
      }
    }
    const auto potential = [&](const double* between) -> FieldTerm {
      const double square = dot(between, between), distance = sqrt(square);
      if (!AsOnMesh && distance == 0) return {};
      double radial[2];
      radial_derivatives<1>(work.boys_table, inverse_width, square, radial);
      if (AsOnMesh) return {radial[0], {radial[1] * between[0], radial[1] * between[1], radial[1] * between[2]}};
      const double inverse = 1 / (distance * (distance + softening)), damping = square * inverse;
      const double slope = radial[1] * damping + radial[0] * softening * distance * inverse * inverse;
      return {radial[0] * damping, {slope * between[0], slope * between[1], slope * between[2]}};
    };
    const FieldTerm unshifted = potential(vector);
    FRESHET_UNROLL
    for (int pair = 0; pair < kTerms * kTerms; ++pair) {
      const int to = pair / kTerms, from = pair % kTerms;
      double between[3];
      for (int a = 0; a < 3; ++a) between[a] = vector[a] + step * ((to == a + 1) - (from == a + 1));
      const FieldTerm term = to == from ? unshifted : potential(between);
      FRESHET_UNROLL
      for (int c = 0; c < kPairChannels; ++c) {
        of[c][to].value += charges[c][from] * term.value;
        add_scaled(of[c][to].gradient, charges[c][from], term.gradient);
      }
    }
  }

  FRESHET_INLINE void take_differences(double step) {
    FRESHET_UNROLL
    for (int i = 0; i < kPairChannels * (kTerms - 1); ++i) {
      const FieldTerm& origin = of[i % kPairChannels][0];
      FieldTerm& term = of[i % kPairChannels][1 + i / kPairChannels];
      term.value = (term.value - origin.value) / step;
      for (int a = 0; a < 3; ++a) term.gradient[a] = (term.gradient[a] - origin.gradient[a]) / step;
    }
  }
};

}  // namespace freshet
