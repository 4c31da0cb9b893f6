// What a kernel of either fast back end is given. Kernels work on a tile: a range of atoms.
#pragma once

#include "math/edge.hpp"
#include "math/harmonics.hpp"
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

// What the operators on values of edges share about one edge.
template <class T>
struct alignas(16) EdgeRow {
  SplinePoint<T> point;
  int place;             // among its receiver's edges
  int receiver, sender;  // with no pair basis, a row has only these three
  alignas(16) T harmonics[kMaxHarmonics];
  alignas(16) T adjoints[kMaxHarmonics];  // of the harmonics, with that of the length in place of Y_0
};

struct Span {
  int begin, end;
};

// A tile's edges that have values, in the order of those values' rows.
template <class T>
struct EdgeRows {
  EdgeRow<T>* rows;
  Span* spans;  // of each of the tile's atoms
  int* count;
  int capacity;
};

// The value of the charge and spin, for each distinct state.
template <class T>
struct StateRows {
  const int *structure_of, *state_of;  // an atom's structure, and a structure's row
  const T* rows;
};

// A table that has no splines, but an edge's values in one row and their slopes in the next.
struct DirectRows {
  const int* firsts;  // of each of the tile's atoms; null with splines
  int per_edge;
};

constexpr int kMostInputs = 3;

template <class T>
struct Operands {
  int first, count;
  const int* species;   // of every atom
  const double* seeds;  // the adjoint of each atom's energy; null for ones
  Edges<T> edges;
  EdgeRows<T> edge_rows;
  StateRows<T> states;

  Rows<T> inputs[kMostInputs], output, input_adjoints[kMostInputs], output_adjoint;
  // If deterministic, where a convolution adds instead: a row's coarse ExactParts, and then its fine ones.
  Rows<double> exact_input_adjoint;
  // Whether to add to each result in place of setting it. The results are the output, or the inputs' adjoints.
  bool accumulate[kMostInputs];

  const T* weights;
  RadialTable<T> table;
  DirectRows direct;

  FRESHET_INLINE Span rows_of(int receiver) const { return edge_rows.spans[receiver - first]; }

  FRESHET_INLINE int direct_row(int receiver, int index) const {
    return direct.firsts[receiver - first] + direct.per_edge * index;
  }

  // Where an edge of length r is in the table.
  FRESHET_INLINE SplinePoint<T> locate(int receiver, Offset edge, int sender_species, T r) const {
    if (!direct.firsts) return table.locate(species[receiver], sender_species, r);
    SplinePoint<T> point{};
    point.row = direct_row(receiver, int(edge - edges.starts[receiver]));
    point.value[0] = point.slope[1] = 1;
    return point;
  }
};

// V is one channel or a vector of them.
template <class V, class T>
FRESHET_INLINE V& channels_at(T* address) {
  return *reinterpret_cast<V*>(address);
}

template <class T, class V>
FRESHET_INLINE void write(T& place, V value, bool accumulate) {
  place = accumulate ? place + value : value;
}

}  // namespace freshet
