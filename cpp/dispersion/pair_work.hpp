// What the vector kernels of D3 are given: one atom, and its possible neighbours of one element.
#pragma once

#include "model/model.hpp"

namespace freshet {

// The share of each reference system in an atom's C6, and its slope by the coordination number.
struct ReferenceShares {
  double value[kReferences], slope[kReferences];
};

// A pair's energy over its C6 is minus the sum, for n = 6 and 8, of weight / (r^n + wall). With zero damping, the wall
// falls as r^-8.
struct PairDamping {
  bool zero;
  double weight6, weight8, wall6, wall8;
};

enum class PairPass {
  coordination,  // neighbours have no values
  energy,        // their values are their ReferenceShares'
  chain,         // their value is the energy's slope by their coordination number
};

template <class T>
struct PairWork {
  PairPass pass;
  T centre[3], range;
  // [block][x, y, z and the values][lane]. Unused lanes are out of range.
  const T* neighbours;
  int blocks, values;

  T bond;             // the sum of the two scaled covalent radii
  T by_coordination;  // the atom's own, for the chain
  const PairDamping* damping;
  const ReferenceShares* c6;  // of the atom with each reference system of the neighbours
};

// An atom has half of each pair's energy and virial.
struct PairSums {
  double coordination, energy, by_coordination, force[3], virial[6];
};

}  // namespace freshet
