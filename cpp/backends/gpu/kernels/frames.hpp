// The operators on values in the edges' frames. A warp has one edge, unless it is given a receiver, and its lanes take
// channels. Within a kernel only one warp adds to an edge's adjoint.
#pragma once

#include "backends/gpu/kernels/blocks/lanes.hpp"
#include "math/frames.hpp"

namespace freshet::cuda {

using FrameLanes = Lanes<4, 1>;
using PackedAdjoint = FrameAdjoint<FrameLanes::Values>;

// Receivers take their rows in any order. No result depends on a row's place.
FRESHET_INLINE void list_edges(const Operands<Real>& operands, int receiver) {
  const EdgeRows<Real>& all = operands.edge_rows;
  const int count = operands.edges.counts[receiver];
  int first = 0;
  if (lane() == 0) {
    first = atomicAdd(all.count, count);
    all.spans[receiver - operands.first] = {first, first + count};
  }
  first = __shfl_sync(kAllLanes, first, 0);
  for (int place = lane(); place < count; place += kWarp) {
    all.rows[first + place].receiver = receiver;
    all.rows[first + place].place = place;
  }
}

// Here a lane takes an edge, and blockIdx.y shares them out.
template <int L>
FRESHET_INLINE void frames_of_receiver(const Operands<Real>& operands, int receiver, double cutoff, double power) {
  const Span rows = operands.rows_of(receiver);
  for (int row = rows.begin + blockIdx.y * kWarp + lane(); row < rows.end; row += kEdgeShares * kWarp) {
    write_frames<L>(operands, row, cutoff, power);
  }
}

template <bool Backward>
FRESHET_INLINE void gaussians(const Operands<Real>& operands, int row, int channels, double sharpness) {
  const Real share = apply_gaussians<Backward>(operands, row, channels, Real(sharpness), lane(), kWarp);
  if constexpr (Backward) {
    const Real sum = warp_sum(share);
    if (lane() == 0) add_to_edge(operands, row, {{}, sum});
  }
}

template <int L>
FRESHET_INLINE void rotate_backward(const Operands<Real>& operands, int row, const FrameBlock block,
                                    PackedAdjoint& adjoint) {
  const int atom = block.atom_of(operands, row);
  block.rotate_backward<L, FrameLanes>(operands, row, adjoint, [&](int offset, FrameLanes::Values values) {
    if constexpr (kDeterministic) {
      for (int i = 0; i < 4; ++i) {
        add_exactly(operands.exact_input_adjoint[atom] + offset + i, operands.input_adjoints[0].stride, values.of[i]);
      }
    } else {
      values.add_atomically(operands.input_adjoints[0][atom] + offset);
    }
  });
}

FRESHET_INLINE void finish_edge(const Operands<Real>& operands, int row, const Real* frames,
                                const PackedAdjoint& adjoint) {
  const Edge<Real> total = adjoint.total<FrameLanes>(frames);
  if (lane() == 0) add_to_edge(operands, row, total);
}

// Each 32 channels of each block have a warp, and this block's are those from `first_slice` on.
template <int L>
FRESHET_INLINE void sum_frames(const Operands<Real>& operands, int receiver, const FrameBlock block, int first_slice) {
  const int c = (int(blockIdx.y) - first_slice) * kWarp;
  if (c >= 0 && c < block.channels) block.sum<L, Real>(operands, receiver, c + lane());
}

}  // namespace freshet::cuda
