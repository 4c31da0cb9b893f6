// Where a neighbour list sees atoms that have moved since it was built, and whether it still holds.
#pragma once

#include "math/grid.hpp"

namespace freshet {

// What is kept of an atom for the life of a list.
struct Listing {
  double wraps[3], position[3];

  FRESHET_INLINE static Listing of(const Grid& grid, const double* given) {
    Listing listing;
    for (int k = 0; k < 3; ++k) listing.wraps[k] = grid.periodic[k] ? floor(grid.fraction(given, k)) : 0;
    for (int a = 0; a < 3; ++a) listing.position[a] = given[a];
    add_product(listing.position, -1, listing.wraps, grid.cell);
    return listing;
  }
};

struct Placement {
  Cell cell;         // in the grid's basis
  Cell deformation;  // since the list was built

  FRESHET_INLINE static Placement of(const Grid& grid, const Cell& given) {
    Cell cell = product(grid.basis_change, given);
    for (int i = 0; i < 9; ++i) {
      if (!grid.periodic[i / 3]) cell.row[i / 3][i % 3] = grid.cell.row[i / 3][i % 3];
    }
    return {cell, product(grid.inverse, cell)};
  }

  // Sets an atom's position, and returns the square of how far it has moved on top of the deformation.
  FRESHET_INLINE double place(const Listing& listing, const double* given, double* position) const {
    double moved[3] = {given[0], given[1], given[2]};
    add_product(moved, -1, listing.wraps, cell);
    for (int a = 0; a < 3; ++a) position[a] = moved[a];
    add_product(moved, -1, listing.position, deformation);
    return dot(moved, moved);
  }

  // No pair that the list lacks is closer than this. The deformation shortens no vector by more than the strain's norm.
  // What atoms move on top of it counts twice.
  FRESHET_INLINE double reach(const Grid& grid, double most_moved_squared) const {
    Cell strain = deformation;
    add_scaled(strain, -1, identity());
    return grid.radius * (1 - sqrt(squared_norm(strain))) - 2 * sqrt(most_moved_squared);
  }

  FRESHET_INLINE bool keeps_all_pairs(const Grid& grid, double cutoff, double most_moved_squared) const {
    return reach(grid, most_moved_squared) >= cutoff;
  }
};

}  // namespace freshet
