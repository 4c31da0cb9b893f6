// The edge work of a folded first layer. It uses the scratch of the convolution that it stands in for.
#pragma once

#include "backends/cpu/convolution.hpp"

namespace freshet::cpu::FRESHET_ISA {

// Goes through edges [begin, end), for one vector of basis functions.
template <int L, class T>
FRESHET_INLINE void sum_basis(const T* table, int rank, const PreparedEdge<T>* edges, int begin, int end,
                              EdgeFactors<T> factors, T* output, int width) {
  constexpr int kCount = (L + 1) * (L + 1);
  Vector<T> totals[kCount] = {};
  for (int e = begin; e < end; ++e) {
    T value[kSplineOrder], harmonics[kCount];
    factors.read(factors.values(), e, value);
    factors.read(factors.harmonics(0), e, harmonics);
    Vector<T> rows[kSplineOrder];
    FRESHET_UNROLL
    for (int k = 0; k < kSplineOrder; ++k) rows[k] = *vectors(table + stepped_row(edges[e].row, k) * rank);
    const Vector<T> functions = blend(value, rows);
    FRESHET_UNROLL
    for (int b = 0; b < kCount; ++b) totals[b] += harmonics[b] * functions;
  }
  FRESHET_UNROLL
  for (int b = 0; b < kCount; ++b) *vectors(output + b * width) = totals[b];
}

template <int L, class T>
FRESHET_INLINE void pull_back_basis(const T* table, int rank, int e, int row, EdgeFactors<T> factors,
                                    const T* output_adjoint, int width, Vector<T>* partial) {
  constexpr int kCount = (L + 1) * (L + 1);
  T value[kSplineOrder], slope[kSplineOrder], harmonics[kCount];
  factors.read(factors.values(), e, value);
  factors.read(factors.slopes(), e, slope);
  factors.read(factors.harmonics(0), e, harmonics);
  Vector<T> adjoints[kCount] = {};
  for (int first = 0; first < rank; first += kLanes<T>) {
    Vector<T> rows[kSplineOrder];
    FRESHET_UNROLL
    for (int k = 0; k < kSplineOrder; ++k) rows[k] = *vectors(table + stepped_row(row, k) * rank + first);
    const Vector<T> functions = blend(value, rows);
    Vector<T> function_adjoints[2] = {*vectors(output_adjoint + first), {}};  // two chains, for the latency
    FRESHET_UNROLL
    for (int b = 1; b < kCount; ++b) {
      const Vector<T> adjoint = *vectors(output_adjoint + b * width + first);
      function_adjoints[b % 2] += harmonics[b] * adjoint;
      adjoints[b] += functions * adjoint;
    }
    adjoints[0] += (function_adjoints[0] + function_adjoints[1]) * blend(slope, rows);
  }
  FRESHET_UNROLL
  for (int b = 0; b < kCount; ++b) partial[b] = adjoints[b];
}

template <class T, int L = 0>
void run_radial_sums(const RadialSums& sums, bool backward, const Operands<T>& operands, const Scratch<T>& scratch) {
  if constexpr (L < kMaxDegree) {
    if (sums.degree > L) return run_radial_sums<T, L + 1>(sums, backward, operands, scratch);
  }
  constexpr int kCount = (L + 1) * (L + 1);
  const T* table = operands.table.coefficients;
  const PreparedEdge<T>* edges = scratch.edges;
  for (int receiver = operands.first; receiver < operands.first + operands.count; ++receiver) {
    const int count = operands.edges.counts[receiver];
    const EdgeScratch<T> places(count);
    const EdgeFactors<T> factors{scratch.reals, places.capacity};
    Vector<T>* partial = vectors(scratch.reals + places.edge_adjoints);
    locate_edges(operands, receiver, false, scratch.edges);
    evaluate_splines<true>(operands.table.knots, edges, count, factors);
    evaluate_harmonics<L>(edges, count, factors);
    if (!backward) clear(operands.output[receiver], kCount * sums.width);
    for (int begin = 0, end = 0; begin < count; begin = end) {
      const int species = operands.species[edges[begin].sender];
      while (end < count && operands.species[edges[end].sender] == species) ++end;
      int column = 0;
      for (int part = 0; sums.species[part] != species; ++part) column += sums.rank;
      for (int first = 0; !backward && first < sums.rank; first += kLanes<T>) {
        sum_basis<L>(table + first, sums.rank, edges, begin, end, factors, operands.output[receiver] + column + first,
                     sums.width);
      }
      for (int e = begin; backward && e < end; ++e) {
        pull_back_basis<L>(table, sums.rank, e, edges[e].row, factors, operands.output_adjoint[receiver] + column,
                           sums.width, partial + e * kCount);
      }
    }
    if (backward)
      finish_edge_adjoints<L>(edges, count, partial, operands.edges.adjoints + operands.edges.starts[receiver]);
  }
}

}  // namespace freshet::cpu::FRESHET_ISA
