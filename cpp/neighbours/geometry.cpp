#include "neighbours/geometry.hpp"

#include <algorithm>

namespace freshet {

void Geometry::reset(const Configuration& configuration, const std::vector<int>& order,
                     const std::vector<int>& structure_of) {
  make_grids(configuration.boxes, configuration.structures, cutoff_, grids_);
  placements_.clear();
  for (const Grid& grid : grids_) placements_.push_back({grid.cell, identity()});
  most_moved_.resize(grids_.size());
  listings_.resize(order.size());
  positions_.resize(3 * order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    listings_[i] = Listing::of(grids_[structure_of[i]], configuration.positions + 3 * size_t(order[i]));
    std::copy_n(listings_[i].position, 3, &positions_[3 * i]);
  }
}

bool Geometry::follow(const Configuration& configuration, const std::vector<int>& order,
                      const std::vector<int>& structure_of) {
  for (size_t s = 0; s < grids_.size(); ++s) {
    const Box& box = configuration.boxes[s];
    if (!std::equal(box.periodic, box.periodic + 3, grids_[s].periodic)) return false;
    placements_[s] = Placement::of(grids_[s], box.cell);
    most_moved_[s] = 0;
  }
  if (grids_.size() == 1 && std::count(grids_[0].periodic, grids_[0].periodic + 3, 0) == 3) {
    // A domain's points are neither wrapped nor deformed, and a GPU waits for this loop in each step.
    double most_moved = 0;
    for (size_t i = 0; i < order.size(); ++i) {
      const double* given = configuration.positions + 3 * size_t(order[i]);
      double moved[3];
      for (int a = 0; a < 3; ++a) moved[a] = (positions_[3 * i + a] = given[a]) - listings_[i].position[a];
      most_moved = std::max(most_moved, dot(moved, moved));
    }
    return placements_[0].keeps_all_pairs(grids_[0], cutoff_, most_moved);
  }
  for (size_t i = 0; i < order.size(); ++i) {
    const int s = structure_of[i];
    const double* given = configuration.positions + 3 * size_t(order[i]);
    const double moved = placements_[s].place(listings_[i], given, &positions_[3 * i]);
    if (moved > most_moved_[s]) most_moved_[s] = moved;
  }
  for (size_t s = 0; s < grids_.size(); ++s) {
    if (!placements_[s].keeps_all_pairs(grids_[s], cutoff_, most_moved_[s])) return false;
  }
  return true;
}

}  // namespace freshet
