#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "domain.h"

namespace freshet_lammps {

using Vector = std::array<double, 3>;

// The shape of LAMMPS's box, as it is now.
struct Box {
  explicit Box(const LAMMPS_NS::Domain& domain) : triclinic(domain.triclinic) {
    // Both matrices are in Voigt order, and only a triclinic box sets their tilts.
    const auto entry = [&](const double* matrix, int k) { return triclinic ? matrix[k] : 0; };
    const double *h = domain.h, *inverse = domain.h_inv;
    edges = {{{h[0], 0, 0}, {entry(h, 5), h[1], 0}, {entry(h, 4), entry(h, 3), h[2]}}};
    normals = {
        {{inverse[0], entry(inverse, 5), entry(inverse, 4)}, {0, inverse[1], entry(inverse, 3)}, {0, 0, inverse[2]}}};
    for (int k = 0; k < 3; ++k) {
      // In two dimensions z is called periodic, but has no images.
      periodic[k] = domain.periodicity[k] && k < domain.dimension;
      heights[k] = 1 / std::hypot(normals[k][0], normals[k][1], normals[k][2]);
    }
  }

  Vector fractions(const double* x) const {
    Vector result;
    for (int k = 0; k < 3; ++k) result[k] = normals[k][0] * x[0] + normals[k][1] * x[1] + normals[k][2] * x[2];
    return result;
  }

  // Sets the `cell` and `periodic` of one of the core's structs.
  template <class Struct>
  void copy_to(Struct& target) const {
    for (int k = 0; k < 3; ++k) {
      std::copy_n(edges[k].begin(), 3, target.cell[k]);
      target.periodic[k] = periodic[k];
    }
  }

  bool triclinic, periodic[3];
  std::array<Vector, 3> edges;
  std::array<Vector, 3> normals;  // of the faces: the reciprocal edges
  Vector heights;
};

}  // namespace freshet_lammps
