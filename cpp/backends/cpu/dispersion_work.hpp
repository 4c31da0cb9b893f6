// What the vector kernels of D3 are given: one atom, and its possible neighbours of one element.
#pragma once

#include "math/dispersion.hpp"
#include "model/model.hpp"

namespace freshet {

template <class T>
struct PairWork {
  PairPass pass;
  T centre[3], range;
  // [block][x, y, z and the values][lane]. Unused lanes are out of range.
  const T* neighbours;
  int blocks, values;

  bool zero_damping;
  ElementPair<T> pair;
  T by_coordination;                  // the atom's own, for the chain
  const ReferenceShares<double>* c6;  // of the atom with each reference system of the neighbours
};

// An atom has half of each pair's energy and virial.
struct PairSums {
  double coordination, energy, by_coordination, force[3], virial[6];
};

}  // namespace freshet
