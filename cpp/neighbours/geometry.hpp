#pragma once

#include <vector>

#include "freshet.h"
#include "math/grid.hpp"

namespace freshet {

// The positions and cell as the back ends see them, and the test of whether their neighbour list still holds.
// The list is built in the cell's shortest basis, with atoms wrapped into it. Both choices last as long as the list.
class Geometry {
 public:
  explicit Geometry(double cutoff) : cutoff_(cutoff) {}

  // Starts afresh, for a new list. The back ends' atom i is the structure's atom order[i].
  void reset(const freshet_structure& structure, const std::vector<int>& order);
  // Takes the same atoms' new positions and cell. False if the list may now miss a pair, and a reset is due.
  bool follow(const freshet_structure& structure, const std::vector<int>& order);

  int atoms() const { return int(positions_.size() / 3); }
  const double* positions() const { return positions_.data(); }
  const Cell& cell() const { return cell_; }
  // As of the last reset.
  const Grid& grid() const { return grid_; }

 private:
  void place_atoms(const freshet_structure& structure, const std::vector<int>& order);

  double cutoff_;
  Grid grid_{};
  Cell cell_{}, basis_change_{};
  std::vector<double> positions_, listed_positions_, wraps_;
};

}  // namespace freshet
