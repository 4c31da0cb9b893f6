// The choice of a method for each structure's Coulomb sum, by counted cost.
#pragma once

#include <vector>

#include "long_range/sites.hpp"

namespace freshet {

// What a back end's choice depends on. Costs are in units of one atom's term for one wave.
struct CoulombCosts {
  bool float64;
  double mesh, mesh_point, spline_point;
  double padded_point, pair;  // of an open structure; the second is for two charges
  double growth;              // the factor by which a cell may grow while the choice holds
  double spread;              // and by how many A an open structure may
};

// One Coulomb operator's methods, and the sizes of its arrays.
struct CoulombPlan {
  std::vector<CoulombStructure> structures;
  Offset waves = 0;
  bool has_slabs = false;

  void choose(const Coulomb& sum, const Sites& sites, const CoulombCosts& costs);
  // Also sets where each structure's tables start.
  std::vector<double> make_padded_kernels(const Coulomb& sum, bool float64);
};

}  // namespace freshet
