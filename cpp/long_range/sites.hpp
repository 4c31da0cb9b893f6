// The atoms of a force call as Coulomb sums see them, and the choice of a method for each structure.
#pragma once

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
  // For a list that a device is about to build, with the same open directions as in the last place().
  void place(const std::vector<Grid>& grids);
  // Throws BadStructure if the sum has no meaning for some structure. It needs the positions of place().
  void check(const Coulomb& sum) const;

  int structures() const { return int(boxes_.size()); }
  int count() const { return starts_.back(); }
  int first(int structure) const { return starts_[structure]; }
  int count(int structure) const { return starts_[structure + 1] - starts_[structure]; }
  const Box& box(int structure) const { return boxes_[structure]; }
  bool is_open(int structure) const;
  const Cell& cell(int structure) const { return cells_[structure]; }

  int first_own = 0;
  std::vector<int> atoms, structure_of;  // of the own sites
  std::vector<double> positions;
  std::vector<Cell> given_cells;  // see ReciprocalCell::cell_of

 private:
  std::vector<int> own_starts_, starts_;
  std::vector<Box> boxes_;
  std::vector<Cell> cells_;
};

// What a back end's choice depends on. Costs are in units of one atom's term for one wave.
struct CoulombCosts {
  bool float64;
  double mesh, mesh_point, spline_point;
  double growth;  // the factor by which a cell may grow while the choice holds
};

// One Coulomb operator's methods, and the sizes of its arrays.
struct CoulombPlan {
  std::vector<CoulombStructure> structures;
  Offset waves = 0;
  bool has_slabs = false;

  void choose(const Coulomb& sum, const Sites& sites, const CoulombCosts& costs);
};

// See math/coulomb_pairs.hpp.
const std::vector<double>& boys_table();

}  // namespace freshet
