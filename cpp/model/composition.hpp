// The atoms of a force call, as the neighbour list, the plan and the back ends see them, and what the call gives.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace freshet {

// Back ends number the points thus: the owned atoms by rising species, then the imports, then the other ghosts.
// The first two kinds have rows of features. Whole structures have owned atoms only.
struct Composition {
  int owned = 0, rows = 0, structures = 1;
  bool is_domain = false;
  // If not 0, the exports are this many first atoms, and the species rise again among the other owned atoms.
  int boundary = 0;
  std::vector<int> elements;      // those of the points, as indices into the model's elements
  std::vector<int> species;       // of each point, as an index into `elements`
  std::vector<int> originals;     // the row of each point's atom
  std::vector<int> structure_of;  // each point
  std::vector<int> exports;
  // If the model reads the charge and spin: their value for each distinct state, and each structure's index into that.
  std::vector<std::vector<double>> state_rows;
  std::vector<int> state_of;
  // The distinct weights of the experts, and each structure's index into them. With no experts, there is one empty.
  std::vector<std::vector<double>> mixtures;
  std::vector<int> mixture_of;

  int mixture_of_atom(int atom) const { return mixture_of[structure_of[atom]]; }

  // With no gaps but the padding.
  template <class T>
  std::vector<T> padded_state_rows(size_t panel) const {
    std::vector<T> entries;
    for (const std::vector<double>& row : state_rows) {
      entries.insert(entries.end(), row.begin(), row.end());
      entries.resize((entries.size() + panel - 1) / panel * panel);
    }
    return entries;
  }
};

// Arrives zeroed. `energies` has the owned atoms, without their elements' offsets. `forces` has the rows, and so does
// `virials` if it is wanted. `total_virials` has the structures.
struct Output {
  std::vector<double> energies, forces, virials, total_virials;
};

// The numbers of all domains, one after another, of which this domain's start at `own`. See freshet_system.
struct Gathered {
  const double* values;
  size_t count, own;
};
using AllGather = std::function<Gathered(const double* values, size_t count)>;

// Thrown by back ends; the evaluator reports them with the user's atom numbers.
struct Overlap {
  int first, second;
};
struct Crowding {
  int atom;
};
struct Surplus {  // of neighbours, for the model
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
