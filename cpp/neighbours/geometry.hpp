#pragma once

#include <vector>

#include "math/placement.hpp"
#include "neighbours/box.hpp"

namespace freshet {

// The positions and cells as the back ends see them, and the test of whether their neighbour list still holds.
// The list is built in each cell's shortest basis, with atoms wrapped into it. Both choices last as long as the list.
class Geometry {
 public:
  explicit Geometry(double cutoff) : cutoff_(cutoff) {}

  // Starts afresh, for a new list. The back ends' atom i is the user's atom order[i], of structure structure_of[i].
  void reset(const Configuration& configuration, const std::vector<int>& order, const std::vector<int>& structure_of);
  // Takes the same atoms' new positions and cells. False if the list may now miss a pair, and a reset is due.
  bool follow(const Configuration& configuration, const std::vector<int>& order, const std::vector<int>& structure_of);

  // As the user gave them, or for a domain that of the whole system. Only Coulomb sums need them.
  void set_boxes(const Box* boxes, int count) { boxes_.assign(boxes, boxes + count); }
  const std::vector<Box>& boxes() const { return boxes_; }

  int atoms() const { return int(positions_.size() / 3); }
  const double* positions() const { return positions_.data(); }
  const Cell& cell(int structure) const { return placements_[structure].cell; }
  // As of the last reset.
  const std::vector<Grid>& grids() const { return grids_; }

 private:
  double cutoff_;
  std::vector<Box> boxes_;
  std::vector<Grid> grids_;
  std::vector<Placement> placements_;
  std::vector<double> positions_, most_moved_;
  std::vector<Listing> listings_;
};

}  // namespace freshet
