// What a kernel of either fast back end is given. Kernels work on a tile: a range of atoms.
#pragma once

#include "math/edge.hpp"
#include "math/repulsion.hpp"
#include "math/spline.hpp"

namespace freshet {

// Consecutive atoms of one species.
struct Run {
  int first, count, species;
};

// One row for each atom from `first` on, laid out [block][component][channel].
template <class T>
struct Rows {
  T* data;
  int first, stride;

  FRESHET_INLINE T* operator[](int atom) const { return data + Offset(atom - first) * stride; }
};

// The edges within the cutoff. Those of a receiver are the first counts[receiver] from starts[receiver] on.
template <class T>
struct Edges {
  const Offset* starts;
  int* counts;
  int* senders;
  Edge<T>*vectors, *adjoints;
};

template <class T>
struct Operands {
  int first, count;
  const int* species;   // of every atom
  const double* seeds;  // the adjoint of each atom's energy; null for ones
  Edges<T> edges;

  Rows<T> input, output, divisor, input_adjoint, output_adjoint, divisor_adjoint;
  // If deterministic, where a convolution adds instead: a row's coarse ExactParts, and then its fine ones.
  Rows<double> exact_input_adjoint;
  // Whether to add to the result, which is `output` or `input_adjoint`, and to `divisor_adjoint`.
  bool accumulate, accumulate_divisor;

  const T* weights;
  RadialTable<T> table;
};

template <class T, class V>
FRESHET_INLINE void write(T& place, V value, bool accumulate) {
  place = accumulate ? place + value : value;
}

}  // namespace freshet
