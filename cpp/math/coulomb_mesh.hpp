// The sum over wave vectors by smooth particle mesh Ewald (Essmann et al., J. Chem. Phys. 103, 8577). The mesh only
// speeds up the same sum, over the same waves. Forces are the exact derivatives of its energy.
// An open structure's mesh differs only in its kernel. See long_range/padded_mesh.hpp.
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

// The transform of an open structure's kernel, over that of the splines. It is a sum over Gaussians of a product of
// three tables' entries.
struct PaddedKernel {
  const double* tables[3];  // [gaussian][wave index, from 0 to its bound]
  int lengths[3];

  FRESHET_INLINE PaddedKernel(const CoulombStructure& structure, const double* start) {
    for (int k = 0; k < 3; ++k) {
      tables[k] = start;
      lengths[k] = structure.bounds[k] + 1;
      start += Offset(structure.gaussians) * lengths[k];
    }
  }

  // No index is negative, as the kernel is even.
  FRESHET_INLINE double of_line(int gaussian, int first, int second) const {
    return tables[0][Offset(gaussian) * lengths[0] + first] * tables[1][Offset(gaussian) * lengths[1] + second];
  }
  FRESHET_INLINE const double* along_line(int gaussian) const { return tables[2] + Offset(gaussian) * lengths[2]; }
};

// A multipole on the mesh, and the first of its site's terms that takes the fields there.
template <int Degree>
struct MeshSource {
  const double *position, *moments;
  int term;
};

// Calls visit(source) for a site's multipole, or for each of the point charges that stand for it.
template <int Degree, class Visit>
FRESHET_INLINE void for_each_source(const CoulombWork& work, const CoulombStructure& structure, int site, int channel,
                                    const Visit& visit) {
  const double *position = work.position_of(site), *moments = work.moments_of<Degree>(work.backward, site, channel);
  if constexpr (Degree == 1) {
    if (work.sum.point_charges && !structure.is_periodic()) {
      for (int point = 0; point < cartesian_terms(Degree); ++point) {
        double displaced[3];
        for (int a = 0; a < 3; ++a) displaced[a] = position[a] + work.sum.step * (point == a + 1);
        const double charge = point_charge<Degree>(moments, point, 1 / work.sum.step);
        visit(MeshSource<0>{displaced, &charge, point});
      }
      return;
    }
  }
  visit(MeshSource<Degree>{position, moments, 0});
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
