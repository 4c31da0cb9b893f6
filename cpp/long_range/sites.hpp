// The atoms of a force call as Coulomb sums see them.
#pragma once

#include <array>
#include <vector>

#include "math/coulomb_sites.hpp"
#include "model/composition.hpp"
#include "neighbours/geometry.hpp"

namespace freshet {

class Sites {
 public:
  void set_atoms(const Composition& composition);
  // Takes the cells and positions, of the other domains too if there is a `gather`. For a device, which has the own
  // positions already, it leaves them out where it can.
  void place(const Geometry& geometry, const AllGather& gather, bool for_device = false);
  // For a list that a device is about to build, with the same open directions as in the last place(). The atoms'
  // positions are read only if has_large_open().
  void place(const std::vector<Grid>& grids, const double* of_atoms);
  // Throws BadStructure if the sum has no meaning for some structure. It needs the positions of place().
  void check(const Coulomb& sum) const;

  int structures() const { return int(boxes_.size()); }
  int count() const { return starts_.back(); }
  int first(int structure) const { return starts_[structure]; }
  int count(int structure) const { return starts_[structure + 1] - starts_[structure]; }
  const Box& box(int structure) const { return boxes_[structure]; }
  bool is_open(int structure) const;
  // Whether it is open, and has so many atoms that a mesh may pay.
  bool is_large_open(int structure) const;
  bool has_large_open() const;
  const Cell& cell(int structure) const { return cells_[structure]; }
  // How far a large open structure's atoms reach along x, y and z.
  const std::array<double, 3>& extents(int structure) const { return extents_[structure]; }

  int first_own = 0;
  std::vector<int> atoms, structure_of;  // of the own sites
  std::vector<double> positions;
  std::vector<Cell> given_cells;  // see ReciprocalCell::cell_of

 private:
  void take_positions(const double* of_atoms);
  void measure_extents();

  std::vector<int> own_starts_, starts_;
  std::vector<Box> boxes_;
  std::vector<Cell> cells_;
  std::vector<std::array<double, 3>> extents_;
};

// The lowest and the highest.
std::array<double, 2> coordinate_range(const double* positions, int count, int axis);

// See math/coulomb_pairs.hpp.
const std::vector<double>& boys_table();

}  // namespace freshet
