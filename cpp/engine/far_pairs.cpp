#include "engine/far_pairs.hpp"

#include <algorithm>
#include <climits>
#include <cmath>

namespace freshet {
namespace {

// In Angstrom. A bin's atoms share the work of gathering, but a larger one gathers more that is out of range.
constexpr double kBinHeight = 6;

}  // namespace

void FarPairs::sort_atoms(const Composition& composition, const Grid* grids, const Cell* cells,
                          const double* positions) {
  owned_ = composition.owned;
  lattices_.resize(composition.structures);
  for (int s = 0; s < composition.structures; ++s) {
    Grid grid = grids[s];
    grid.cell = cells[s];
    grid.inverse = inverse(grid.cell);
    for (int k = 0; k < 3; ++k) grid.bins[k] = int(std::clamp(grid.height(k) / kBinHeight, 1.0, 1e6));
    lattices_[s] = {grid, {{INT_MAX, INT_MAX, INT_MAX}}, {{INT_MIN, INT_MIN, INT_MIN}}};
  }
  keyed_.resize(composition.rows);
  for (int atom = 0; atom < composition.rows; ++atom) {
    Lattice& lattice = lattices_[composition.structure_of[atom]];
    const Listing wrapped = Listing::of(lattice.grid, positions + 3 * size_t(atom));
    const Bin bin = lattice.grid.bin_of(wrapped.position);
    for (int k = 0; k < 3; ++k) {
      lattice.lowest.along[k] = std::min(lattice.lowest.along[k], bin.along[k]);
      lattice.highest.along[k] = std::max(lattice.highest.along[k], bin.along[k]);
    }
    keyed_[atom] = {{composition.structure_of[atom], bin.along[0], bin.along[1], bin.along[2]},
                    {{wrapped.position[0], wrapped.position[1], wrapped.position[2]}, atom}};
  }
  std::sort(keyed_.begin(), keyed_.end(), [](const auto& a, const auto& b) {
    return std::tie(a.first, a.second.atom) < std::tie(b.first, b.second.atom);
  });
  points_.clear();
  bins_.clear();
  for (const auto& [key, point] : keyed_) {
    if (bins_.empty() || bins_.back().key != key) bins_.push_back({key, int(points_.size()), 0});
    points_.push_back(point);
    bins_.back().end = int(points_.size());
  }
}

void FarPairs::gather(int index, double range, std::vector<Point>& own, std::vector<Point>& near) const {
  const OccupiedBin& bin = bins_[index];
  const Lattice& lattice = lattices_[bin.key[0]];
  const Grid& grid = lattice.grid;
  double to_middle[3] = {}, reach = 0;
  own.clear();
  near.clear();
  for (int p = bin.begin; p < bin.end && points_[p].atom < owned_; ++p) own.push_back(points_[p]);
  if (own.empty()) return;
  for (const Point& point : own) add_scaled(to_middle, -1.0 / double(own.size()), point.position);
  for (Point& point : own) {
    add_scaled(point.position, 1, to_middle);
    reach = std::max(reach, range + std::sqrt(dot(point.position, point.position)));
  }
  int low[3], high[3];
  for (int k = 0; k < 3; ++k) {
    const int span = int(range * grid.bins[k] / grid.height(k)) + 1;
    low[k] = std::max(bin.key[k + 1] - span, grid.periodic[k] ? INT_MIN : lattice.lowest.along[k]);
    high[k] = std::min(bin.key[k + 1] + span, grid.periodic[k] ? INT_MAX : lattice.highest.along[k]);
  }

  const auto take = [&](Bin image) {
    Key key{bin.key[0]};
    double shift[3] = {to_middle[0], to_middle[1], to_middle[2]};
    for (int k = 0; k < 3; ++k) {
      const int cells = grid.cells_away(image.along[k], k);
      key[k + 1] = image.along[k] - cells * grid.bins[k];
      add_scaled(shift, cells, grid.cell.row[k]);
    }
    const auto is_before = [](const OccupiedBin& other, const Key& wanted) { return other.key < wanted; };
    const auto found = std::lower_bound(bins_.begin(), bins_.end(), key, is_before);
    if (found == bins_.end() || found->key != key) return;
    for (int p = found->begin; p < found->end; ++p) {
      Point point = points_[p];
      add_scaled(point.position, 1, shift);
      if (dot(point.position, point.position) <= reach * reach) near.push_back(point);
    }
  };
  for (int a = low[0]; a <= high[0]; ++a) {
    for (int b = low[1]; b <= high[1]; ++b) {
      for (int c = low[2]; c <= high[2]; ++c) take({{a, b, c}});
    }
  }
}

}  // namespace freshet
