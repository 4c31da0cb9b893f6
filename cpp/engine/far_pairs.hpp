#pragma once

#include <array>

#include "backends/backend.hpp"

namespace freshet {

// Finds pairs within a range so long that no list of them would fit in memory. The atoms of a bin share one search.
class FarPairs {
 public:
  struct Point {
    double position[3];
    int atom;
  };

  // Takes all of the composition's rows. `cells` are the grids' own, as they have been deformed since.
  void sort_atoms(const Composition& composition, const Grid* grids, const Cell* cells, const double* positions);
  int bins() const { return int(bins_.size()); }

  // Sets `own` to a bin's owned atoms, and `near` to all images that can be within range of them, in an order that only
  // the structure decides. Positions are from the middle of the bin.
  void gather(int bin, double range, std::vector<Point>& own, std::vector<Point>& near) const;

 private:
  using Key = std::array<int, 4>;  // the structure, and the bin along each cell vector
  struct OccupiedBin {
    Key key;
    int begin, end;
  };
  struct Lattice {
    Grid grid;
    Bin lowest, highest;  // of those that are occupied
  };

  int owned_ = 0;
  std::vector<Lattice> lattices_;
  std::vector<std::pair<Key, Point>> keyed_;
  std::vector<Point> points_;
  std::vector<OccupiedBin> bins_;
};

}  // namespace freshet
