// The host's side of math/springs.hpp, for dynamics and relaxation alike.
#pragma once

#include <cmath>
#include <vector>

#include "math/springs.hpp"
#include "neighbours/box.hpp"
#include "support/error.hpp"

namespace freshet {

static_assert(Spring::kToPoint == FRESHET_TO_POINT && Spring::kToPlane == FRESHET_TO_PLANE);

// Throws BadStructure for a cell that is flat.
inline Lattice lattice_of(const Box& box) {
  std::vector<Grid> grids;
  make_grids(&box, 1, 0, grids);
  Lattice lattice{};
  for (int k = 0; k < 3; ++k) add_scaled(lattice.basis_change.row[k], box.periodic[k], grids[0].basis_change.row[k]);
  return lattice;
}

inline std::vector<Spring> checked_springs(const freshet_spring* given, int64_t count, int64_t atoms) {
  std::vector<Spring> springs;
  for (int64_t i = 0; i < count; ++i) {
    const auto& [first, second, stiffness, threshold, vector] = given[i];
    const double square = dot(vector, vector);
    const bool has_ends =
        first >= 0 && first < atoms && second >= FRESHET_TO_PLANE && second < atoms && first != second;
    const bool has_shape = second == FRESHET_TO_PLANE ? std::abs(square - 1) < 1e-9 : threshold >= 0;
    if (!has_ends || !has_shape || !std::isfinite(stiffness + threshold + square)) {
      fail(FRESHET_BAD_STRUCTURE, "Spring ", i, " needs different atoms of the structure, finite numbers, and a unit ",
           "normal or a threshold that is not negative.");
    }
    springs.push_back({first, second, stiffness, threshold, {vector[0], vector[1], vector[2]}});
  }
  return springs;
}

struct SpringSums {
  double energy = 0;
  Cell virial{};  // the symmetric part of dE/dstrain, for points and planes that stay where they are
};

// Adds `factor` times their forces to `forces`, unless that is null.
inline SpringSums add_spring_forces(const std::vector<Spring>& springs, const double* positions, const Cell& cell,
                                    const Lattice& lattice, double* forces, double factor = 1) {
  SpringSums sums;
  for (const Spring& spring : springs) {
    const SpringPull pull(spring, positions, cell, lattice);
    sums.energy += pull.energy;
    for (int a = 0; a < 3; ++a) {
      add_scaled(sums.virial.row[a], -pull.arm[a] / 2, pull.force);
      add_scaled(sums.virial.row[a], -pull.force[a] / 2, pull.arm);
    }
    if (forces) add_scaled(forces + 3 * size_t(spring.first), factor, pull.force);
    if (forces && spring.second >= 0) add_scaled(forces + 3 * size_t(spring.second), -factor, pull.force);
  }
  return sums;
}

}  // namespace freshet
