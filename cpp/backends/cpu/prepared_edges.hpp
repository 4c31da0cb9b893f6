// What a convolution works out once for each edge of a receiver, for as many edges at a time as a vector has lanes.
#pragma once

#include "backends/cpu/vector.hpp"

namespace freshet::cpu::FRESHET_ISA {

// Each edge's spline factors, those of the slope, and its harmonics: [kind][edge], with room for `capacity` edges.
template <class T>
struct EdgeFactors {
  static constexpr int kKinds = 2 * kSplineOrder + kMaxHarmonics;
  T* data;
  Offset capacity;

  // An odd number of vectors, so that the kinds fall into different sets of the cache.
  static int capacity_for(int edges) { return ((edges + kLanes<T> - 1) / kLanes<T> | 1) * kLanes<T>; }

  FRESHET_INLINE T* values() const { return data; }
  FRESHET_INLINE T* slopes() const { return data + kSplineOrder * capacity; }
  FRESHET_INLINE T* harmonics(int degree) const { return data + (2 * kSplineOrder + degree * degree) * capacity; }

  template <int N>
  FRESHET_INLINE void read(const T* kinds, int edge, T (&factors)[N]) const {
    FRESHET_UNROLL
    for (int k = 0; k < N; ++k) factors[k] = kinds[k * capacity + edge];
  }

  // For a table of one column.
  FRESHET_INLINE Sloped<T> blend(int edge, const T* rows) const {
    T value[kSplineOrder], slope[kSplineOrder];
    read(values(), edge, value);
    read(slopes(), edge, slope);
    return {freshet::blend(value, rows), freshet::blend(slope, rows)};
  }
};

// With `by_distance`, edges that all read one spline are ordered by their rows, which then come from memory once.
template <class T>
void locate_edges(const Operands<T>& operands, int receiver, bool by_distance, PreparedEdge<T>* prepared) {
  constexpr int kMostRows = 512;
  const Offset start = operands.edges.starts[receiver];
  const int count = operands.edges.counts[receiver], *senders = operands.edges.senders + start;
  const Edge<T>* edges = operands.edges.vectors + start;
  const SplineSpan* spans = operands.table.spans + operands.species[receiver] * operands.table.species;
  if (count == 0) return;
  const SplineSpan first = spans[operands.species[senders[0]]];
  by_distance &= first.rows < kMostRows;
  // The bisections of spline_row(), several at a time, as each of their steps waits for a load.
  constexpr int kAtOnce = 4, kDegree = kSplineOrder - 1;
  for (int e = 0; e < count; e += kAtOnce) {
    int rows[kAtOnce], intervals[kAtOnce], longest = 0;
    T lengths[kAtOnce];
    FRESHET_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const int own = e + i < count ? e + i : e;
      const SplineSpan span = spans[operands.species[senders[own]]];
      rows[i] = span.first, intervals[i] = span.rows - kDegree, lengths[i] = edges[own].length;
      longest = intervals[i] > longest ? intervals[i] : longest;
      by_distance &= span.first == first.first;
    }
    for (; longest > 1; longest -= longest / 2) {
      FRESHET_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const int half = intervals[i] >> 1;
        rows[i] += -int(operands.table.knots[rows[i] + kDegree + half] <= lengths[i]) & half;
        intervals[i] -= half;
      }
    }
    for (int i = 0; i < kAtOnce && e + i < count; ++i) prepared[e + i].listed_row = rows[i];
  }
  int places[kMostRows];
  if (by_distance) {
    clear(places, first.rows);
    for (int e = 0; e < count; ++e) ++places[prepared[e].listed_row - first.first + 1];
    for (int row = 1; row < first.rows; ++row) places[row] += places[row - 1];
  }
  for (int e = 0; e < count; ++e) {
    const int row = prepared[e].listed_row;
    PreparedEdge<T>& edge = prepared[by_distance ? places[row - first.first]++ : e];
    edge.vector = edges[e], edge.index = e, edge.sender = senders[e], edge.row = row;
  }
}

template <int L, class T>
FRESHET_INLINE Harmonics<L, T, Vector<T>> harmonics_of(const PreparedEdge<T>* edges, int count) {
  Vector<T> u[3] = {};
  for (int lane = 0; lane < kLanes<T> && lane < count; ++lane) {
    for (int a = 0; a < 3; ++a) u[a][lane] = edges[lane].vector.direction[a];
  }
  return {u[0], u[1], u[2]};
}

template <bool Stepped = false, class T>
void evaluate_splines(const T* knots, const PreparedEdge<T>* edges, int count, EdgeFactors<T> factors) {
  constexpr int kKnots = 2 * (kSplineOrder - 1);
  for (int first = 0; first < count; first += kLanes<T>) {
    alignas(Vector<T>) T around[kKnots + 1][kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      const PreparedEdge<T>& edge = edges[first + lane < count ? first + lane : first];
      FRESHET_UNROLL
      for (int k = 0; k < kKnots; ++k) around[k][lane] = knots[edge.row + 1 + k];
      around[kKnots][lane] = edge.vector.length;
    }
    Vector<T> value[kSplineOrder], slope[kSplineOrder];
    const Vector<T>* t = vectors(&around[0][0]);
    spline_factors<T>(t + kSplineOrder - 2, t[kKnots], value, slope);
    if constexpr (Stepped) to_stepped(value, Vector<T>{} + T(1)), to_stepped(slope, Vector<T>{});
    for (int k = 0; k < kSplineOrder; ++k) {
      *vectors(factors.values() + k * factors.capacity + first) = value[k];
      *vectors(factors.slopes() + k * factors.capacity + first) = slope[k];
    }
  }
}

// Finds a receiver's edges in the table, and the factors of their rows.
template <class T>
void find_rows(const Operands<T>& operands, int receiver, bool by_distance, PreparedEdge<T>* prepared,
               EdgeFactors<T> factors) {
  const int count = operands.edges.counts[receiver];
  if (!operands.direct.firsts) {
    locate_edges(operands, receiver, by_distance, prepared);
    return evaluate_splines(operands.table.knots, prepared, count, factors);
  }
  clear(factors.values(), 2 * kSplineOrder * factors.capacity);
  for (int e = 0; e < count; ++e) {
    const Offset listed = operands.edges.starts[receiver] + e;
    PreparedEdge<T>& edge = prepared[e];
    edge.vector = operands.edges.vectors[listed], edge.sender = operands.edges.senders[listed];
    edge.index = e, edge.row = operands.direct_row(receiver, e);
    factors.values()[e] = factors.slopes()[factors.capacity + e] = 1;
  }
}

template <int L, class T>
void evaluate_harmonics(const PreparedEdge<T>* edges, int count, EdgeFactors<T> factors) {
  constexpr int kCount = (L + 1) * (L + 1);
  for (int first = 0; first < count; first += kLanes<T>) {
    Vector<T> values[kCount];
    harmonics_of<L>(edges + first, count - first).evaluate(values);
    for (int b = 0; b < kCount; ++b) *vectors(factors.harmonics(0) + b * factors.capacity + first) = values[b];
  }
}

// `partial` is [edge][harmonic], yet to be summed over lanes. The length stands in for Y_0.
template <int L, class T>
void finish_edge_adjoints(const PreparedEdge<T>* edges, int count, const Vector<T>* partial, Edge<T>* adjoints) {
  constexpr int kCount = (L + 1) * (L + 1);
  for (int first = 0; first < count; first += kLanes<T>) {
    const int lanes = count - first < kLanes<T> ? count - first : kLanes<T>;
    Vector<T> sums[kCount] = {}, gradient[3];
    for (int lane = 0; lane < lanes; ++lane) {
      for (int b = 0; b < kCount; ++b) sums[b][lane] = sum_of_lanes<T>(*partial++);
    }
    harmonics_of<L>(edges + first, lanes).pull_back(sums, gradient);
    for (int lane = 0; lane < lanes; ++lane) {
      Edge<T>& adjoint = adjoints[edges[first + lane].index];
      for (int a = 0; a < 3; ++a) adjoint.direction[a] += gradient[a][lane];
      adjoint.length += sums[0][lane];
    }
  }
}

}  // namespace freshet::cpu::FRESHET_ISA
