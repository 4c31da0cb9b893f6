// The operators on values of edges. A warp has one receiver, and its lanes take channels. Within a kernel only one
// warp adds to an edge's adjoints, so their sums have a fixed order.
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"
#include "math/edge_values.hpp"

namespace freshet::cuda {

// Where nothing is summed over edges, blockIdx.y shares out a receiver's rows.
FRESHET_INLINE Span own_rows(const Operands<Real>& operands, int receiver) {
  const Span all = operands.rows_of(receiver);
  const int count = all.end - all.begin, share = blockIdx.y;
  return {all.begin + count * share / kEdgeShares, all.begin + count * (share + 1) / kEdgeShares};
}

template <int First, int N>
FRESHET_INLINE void add_to_row(EdgeRow<Real>& row, const Real* adjoints) {
  if constexpr (First < N) {
    Real wanted[N - First];
    FRESHET_UNROLL
    for (int b = First; b < N; ++b) wanted[b - First] = adjoints[b];
    const Real sum = warp_sums(wanted);
    // Not for safety: an atomic sum does not wait for the old value.
    if (const int index = summed_index<N - First>(); index >= 0) atomicAdd(row.adjoints + First + index, sum);
  }
}

// Receivers take their rows in any order. No result depends on a row's place.
template <int L, bool Backward>
FRESHET_INLINE void set_up_edges(const Operands<Real>& operands, int receiver) {
  const EdgeRows<Real>& all = operands.edge_rows;
  if constexpr (Backward) {
    const Span rows = operands.rows_of(receiver);
    for (int row = rows.begin + lane(); row < rows.end; row += kWarp) {
      EdgeSetup::backward<L>(operands, receiver, all.rows[row]);
    }
  } else {
    const Offset start = operands.edges.starts[receiver], end = start + operands.edges.counts[receiver];
    const auto lanes_with_rows = [&](Offset first) {
      return __ballot_sync(kAllLanes, first + lane() < end && EdgeSetup::has_row(operands, receiver, first + lane()));
    };
    int count = 0, row = 0;
    for (Offset first = start; first < end; first += kWarp) count += __popc(lanes_with_rows(first));
    if (lane() == 0) {
      row = atomicAdd(all.count, count);
      all.spans[receiver - operands.first] = {row, row + count};
    }
    row = __shfl_sync(kAllLanes, row, 0);
    for (Offset first = start; first < end; first += kWarp) {
      const unsigned lanes = lanes_with_rows(first);
      if (lanes >> lane() & 1) {
        EdgeSetup::forward<L>(operands, receiver, first + lane(), all.rows[row + lanes_before(lanes)]);
      }
      row += __popc(lanes);
    }
  }
}

template <bool Backward>
FRESHET_INLINE void activate_edges(const Operands<Real>& operands, int receiver, const Activating kernel) {
  const Span rows = own_rows(operands, receiver);
  const auto activate_one = [&](Real x) { return activate(kernel.activation, x); };
  for (int row = rows.begin; row < rows.end; ++row) {
    const HeldEdge<0, Real> edge(operands, row);
    Real adjoint = 0;
#pragma unroll 2
    for (int c = 0; c < kernel.channels; c += kWarp) {
      kernel.apply<Backward>(operands, edge, c + lane(), activate_one, &adjoint);
    }
    if (Backward && kernel.tabulated) add_to_row<0, 1>(operands.edge_rows.rows[row], &adjoint);
  }
}

template <int L, bool Backward>
FRESHET_INLINE void gather(const Operands<Real>& operands, int receiver, const Gathering kernel) {
  constexpr int kCount = (L + 1) * (L + 1);
  if constexpr (Backward) {
    const Span rows = own_rows(operands, receiver);
    for (int row = rows.begin; row < rows.end; ++row) {
      const HeldEdge<L, Real> edge(operands, row);
      Real adjoints[kCount] = {};
#pragma unroll 2
      for (int c = 0; c < kernel.channels; c += kWarp) kernel.backward(operands, receiver, edge, c + lane(), adjoints);
      add_to_row<1, kCount>(operands.edge_rows.rows[row], adjoints);
    }
  } else {
    kernel.forward<L, Real>(operands, receiver, blockIdx.y * kWarp + lane());
  }
}

template <int L, bool Backward>
FRESHET_INLINE void project(const Operands<Real>& operands, int receiver, const Projection kernel) {
  const Span rows = Backward ? operands.rows_of(receiver) : own_rows(operands, receiver);
#pragma unroll 1
  for (int c = 0; c < kernel.channels; c += kWarp) {
    kernel.sweep<L, Backward, Real>(operands, receiver, rows, c + lane(), [&](int row, const Real* adjoints) {
      add_to_row<0, (L + 1) * (L + 1)>(operands.edge_rows.rows[row], adjoints);
    });
  }
}

}  // namespace freshet::cuda
