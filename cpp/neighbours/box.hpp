#pragma once

#include <vector>

#include "freshet.h"
#include "math/grid.hpp"
#include "model/state.hpp"

namespace freshet {

constexpr double kSkin = 0.5;

// All of a structure but its atoms.
struct Box {
  Cell cell;
  int32_t periodic[3];
  int atoms;
  State state{};

  static Box of(const freshet_structure& structure);
  freshet_structure with_atoms(const int32_t* numbers, const double* positions) const;
};

// Structures that are evaluated together. Their atoms follow each other.
struct Configuration {
  const double* positions;
  const Box* boxes;
  int structures;
};

// Each structure gets buckets of its own. Throws BadStructure for a cell that is flat or has collapsed.
void make_grids(const Box* boxes, int structures, double cutoff, std::vector<Grid>& grids);

inline int count_buckets(const std::vector<Grid>& grids) { return grids.back().first_bucket + grids.back().buckets; }

}  // namespace freshet
