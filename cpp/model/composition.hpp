// The atoms of a force call, as the neighbour list, the plan and the back ends see them, and what the call gives.
#pragma once

#include <cstddef>
#include <vector>

namespace freshet {

// Back ends number the points thus: the owned atoms by rising species, then the imports, then the other ghosts.
// The first two kinds have rows of features. Whole structures have owned atoms only.
struct Composition {
  int owned = 0, rows = 0, structures = 1;
  bool is_domain = false;
  std::vector<int> elements;      // those of the points, as indices into the model's elements
  std::vector<int> species;       // of each point, as an index into `elements`
  std::vector<int> originals;     // the row of each point's atom
  std::vector<int> structure_of;  // each point
  std::vector<int> exports;
};

// Arrives zeroed. `energies` has the owned atoms, without their elements' offsets. `forces` has the rows, and so does
// `virials` if it is wanted. `total_virials` has the structures. `features` has the owned atoms, if the model has any.
struct Output {
  std::vector<double> energies, forces, virials, total_virials, features;
};

// Thrown by back ends; the evaluator reports them with the user's atom numbers.
struct Overlap {
  int first, second;
};
struct Crowding {
  int atom;
};
struct Shortage {
  size_t needed, available;
  double share_that_fits;
};
struct TableShortage {
  size_t pairs, needed, available;
};

}  // namespace freshet
