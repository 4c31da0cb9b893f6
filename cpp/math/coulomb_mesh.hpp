// The sum over wave vectors by smooth particle mesh Ewald (Essmann et al., J. Chem. Phys. 103, 8577). The mesh only
// speeds up the same sum, over the same waves. Forces are the exact derivatives of its energy.
#pragma once

#include "math/coulomb_waves.hpp"

namespace freshet {

// The points along each axis over which an atom is spread.
FRESHET_INLINE constexpr int spline_order(bool float64) { return float64 ? 16 : 8; }

// An atom's B-spline along one axis of the mesh, and its derivatives in units of the spacing.
template <int Order, int Derivatives, class T>
struct MeshSpline {
  T weights[Derivatives + 1][Order];
  int points[Order];

  // The mesh has no fewer points than the spline. A position that is not finite stays inside it.
  FRESHET_INLINE static int first_point(double fraction, int size, double& beyond) {
    const double place = fmin(fmax((fraction - floor(fraction)) * size, 0.0), double(size));
    beyond = place - int(place);
    return (int(place) + size + 1 - Order / 2) % size;
  }

  FRESHET_INLINE void set(double fraction, int size) {
    double beyond, rows[Derivatives + 1][Order] = {{1}};
    const int first = first_point(fraction, size, beyond);
    FRESHET_UNROLL
    for (int order = 2; order <= Order; ++order) {
      // A spline's derivative is a difference of the spline one order below.
      FRESHET_UNROLL
      for (int d = 1; d <= Derivatives; ++d) {
        if (d < Order - order + 1) continue;
        const double* lower = rows[d == Order - order + 1 ? 0 : d];
        FRESHET_UNROLL
        for (int i = order - 1; i >= 0; --i) rows[d][i] = (i > 0 ? lower[i - 1] : 0) - lower[i];
      }
      FRESHET_UNROLL
      for (int i = order - 1; i >= 0; --i) {
        const double left = i > 0 ? (beyond + (order - 1 - i)) * rows[0][i - 1] : 0;
        rows[0][i] = (left + (i + 1 - beyond) * rows[0][i]) * (1.0 / (order - 1));
      }
    }
    FRESHET_UNROLL
    for (int i = 0; i < Order; ++i) {
      points[i] = first + i < size ? first + i : first + i - size;
      FRESHET_UNROLL
      for (int d = 0; d <= Derivatives; ++d) weights[d][i] = T(rows[d][i]);
    }
  }
};

// One over the spline's Fourier transform along an axis.
template <int Order>
FRESHET_INLINE double deconvolution(int index, int size) {
  const double angle = kPi * index / size;
  double factor = index == 0 ? 1 : angle / sin(angle);
  static_assert((Order & (Order - 1)) == 0);
  FRESHET_UNROLL
  for (int power = 1; power < Order; power *= 2) factor *= factor;
  return factor;
}

// The chain rule: calls visit(term, term along the mesh's axes, factor), where the first is the sum of the second's.
template <int Degree, class Visit>
FRESHET_INLINE void for_each_mesh_term(const ReciprocalCell& lattice, const int* mesh, const Visit& visit) {
  double slopes[3][3];
  for (int i = 0; i < 9; ++i) slopes[i / 3][i % 3] = lattice.inverse.row[i / 3][i % 3] * mesh[i % 3];
  for_each_term<Degree>([&](CartesianTerm term) {
    const int choices = term.degree() == 0 ? 1 : term.degree() == 1 ? 3 : term.degree() == 2 ? 9 : 27;
    FRESHET_UNROLL
    for (int choice = 0; choice < choices; ++choice) {
      CartesianTerm along{};
      double factor = 1;
      FRESHET_GPU_UNROLL
      for (int n = 0; n < term.degree(); ++n) {
        const int k = choice / (n == 0 ? 1 : n == 1 ? 3 : 9) % 3;
        along = along.raised(k);
        factor *= slopes[term.axis(n)][k];
      }
      visit(term.index(), along.index(), factor);
    }
  });
}

template <int Degree, class T>
FRESHET_INLINE void moments_on_mesh(const ReciprocalCell& lattice, const int* mesh, const double* moments, T* result) {
  double sums[cartesian_terms(Degree)] = {};
  for_each_mesh_term<Degree>(lattice, mesh,
                             [&](int term, int along, double factor) { sums[along] += factor * moments[term]; });
  FRESHET_GPU_UNROLL
  for (int term = 0; term < cartesian_terms(Degree); ++term) result[term] = T(sums[term]);
}

template <int Degree, class T>
FRESHET_INLINE void fields_from_mesh(const ReciprocalCell& lattice, const int* mesh, const T* on_mesh,
                                     FieldTerm* fields) {
  double derivatives[cartesian_terms(Degree + 1)] = {};
  for_each_mesh_term<Degree + 1>(
      lattice, mesh, [&](int term, int along, double factor) { derivatives[term] += factor * on_mesh[along]; });
  set_fields<Degree>(derivatives, fields);
}

}  // namespace freshet
