// The operators on values in the edges' frames. A warp has one edge, unless it is given a receiver, and its lanes take
// channels. Within a kernel only one warp adds to an edge's adjoint.
#pragma once

#include "backends/gpu/kernels/blocks/lanes.hpp"
#include "backends/gpu/kernels/blocks/memory.hpp"
#include "math/normed_layer.hpp"

namespace freshet::cuda {

using FrameLanes = Lanes<4, 1>;
using PackedAdjoint = FrameAdjoint<FrameLanes::Values>;

// Rows follow the receivers' order, so that every pass over a tile gives an edge the same one.
FRESHET_INLINE void list_edges(const Operands<Real>& operands, int receiver) {
  const EdgeRows<Real>& all = operands.edge_rows;
  int first = 0;
#pragma unroll 8
  for (int other = operands.first + lane(); other < receiver; other += kWarp) first += operands.edges.counts[other];
  first = warp_sum(first);
  const int count = operands.edges.counts[receiver];
  if (lane() == 0) {
    all.spans[receiver - operands.first] = {first, first + count};
    if (receiver == operands.first + operands.count - 1) *all.count = first + count;
  }
  for (int place = lane(); place < count; place += kWarp) list_edge(operands, first + place, receiver, place);
}

// Here a lane takes an edge, and blockIdx.y shares them out.
template <int L>
FRESHET_INLINE void frames_of_receiver(const Operands<Real>& operands, int receiver, double cutoff, double power) {
  const Span rows = operands.rows_of(receiver);
  for (int row = rows.begin + blockIdx.y * kWarp + lane(); row < rows.end; row += kEdgeShares * kWarp) {
    constexpr int kPacks = (wigner_offset(L + 1) + 3) / 4;
    Real frames[4 * kPacks] = {};
    write_frames<L>(operands, row, cutoff, power, frames);
    FRESHET_UNROLL
    for (int i = 0; i < 4 * kPacks; i += 4)
      Pack4{{frames[i], frames[i + 1], frames[i + 2], frames[i + 3]}}.store(operands.output[row] + i);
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

// One degree's part of an edge's frames, in registers.
template <int L>
struct WignerMatrix {
  Real frames[wigner_offset(L + 1) + 3];

  FRESHET_INLINE explicit WignerMatrix(const Real* row) {
    FRESHET_UNROLL
    for (int i = wigner_offset(L) / 4 * 4; i < wigner_offset(L + 1); i += 4) {
      const Pack4 four = Pack4::read_only(row + i);
      for (int j = 0; j < 4; ++j) frames[i + j] = four.of[j];
    }
  }
};

// To the adjoint of a Rotate's first input.
FRESHET_INLINE void add_to_atom(const Operands<Real>& operands, int atom, int offset, Pack4 values) {
  const Rows<Real>& adjoints = operands.input_adjoints[0];
  if constexpr (kDeterministic) {
    for (int i = 0; i < 4; ++i)
      add_exactly(operands.exact_input_adjoint[atom] + offset + i, adjoints.stride, values.of[i]);
  } else {
    values.add_atomically(adjoints[atom] + offset);
  }
}

// store() takes the output, or backward the weights' adjoint.
template <int L, bool Backward, class Store>
FRESHET_INLINE void rotate(const Operands<Real>& operands, int row, int atom, const FrameBlock block,
                           PackedAdjoint& adjoint, Store store) {
  const WignerMatrix<L> matrix(operands.inputs[2][row]);
  for (int c = FrameLanes::first(); c < block.channels; c += FrameLanes::kStep) {
    const auto given = block.fetch<L, Backward, FrameLanes>(operands, row, atom, c);
    if constexpr (Backward) {
      block.rotate_backward(given, matrix.frames, c, adjoint, store,
                            [&](int offset, Pack4 values) { add_to_atom(operands, atom, offset, values); });
    } else {
      block.rotate(given, matrix.frames, c, store);
    }
  }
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
