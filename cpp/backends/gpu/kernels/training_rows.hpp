// Sorting edges by receiver, and moving rows between e3nn's layout and the packed one.
#pragma once

#include "backends/gpu/kernels/counting.hpp"
#include "backends/gpu/kernels/training_arguments.hpp"

namespace freshet::cuda {

// A warp's lanes that have the same receiver, of which the first counts for all.
struct SameReceiver {
  unsigned lanes;

  FRESHET_INLINE explicit SameReceiver(int receiver) : lanes(__match_any_sync(kAllLanes, receiver)) {}
  FRESHET_INLINE int first() const { return __ffs(lanes) - 1; }
  FRESHET_INLINE int count() const { return __popc(lanes); }
};

// `bad` is in the memory of the host. The count of bad edges lets only one of them write there.
extern "C" __global__ void count_edges(const EdgeOrder order, const Offset* senders, const Offset* receivers,
                                       BadEdge* bad) {
  const Offset e = Offset(blockIdx.x) * kBlockThreads + threadIdx.x;
  const bool is_good = e < order.count && order.holds(senders[e], receivers[e]);
  const SameReceiver same(is_good ? int(receivers[e]) : -1);
  if (is_good) {
    if (lane() == same.first()) add_to_count(order.starts + receivers[e], same.count());
  } else if (e < order.count && add_to_count(order.starts + order.receivers + 1, 1) == 0) {
    *bad = {0, e, senders[e], receivers[e], order.senders, order.receivers};
    __threadfence_system();
    bad->found = 1;
  }
}

extern "C" __global__ void __launch_bounds__(kScanThreads) find_ends(const EdgeOrder order) {
  sum_up<kEdgeMultiple>(order.starts, order.receivers + 1);
}

// Turns each receiver's end into its start. Edges are numbered from 1 here, which leaves 0 for padding.
extern "C" __global__ void place_edges(const EdgeOrder order, const Offset* senders, const Offset* receivers) {
  const Offset e = order.count - 1 - (Offset(blockIdx.x) * kBlockThreads + threadIdx.x);
  const int receiver = e >= 0 && order.holds(senders[e], receivers[e]) ? int(receivers[e]) : -1;
  const SameReceiver same(receiver);
  if (receiver < 0) return;
  const Offset end = lane() == same.first() ? add_to_count(order.starts + receiver, -same.count()) : 0;
  const Offset place = __shfl_sync(same.lanes, end, same.first()) - 1 - lanes_before(same.lanes);
  order.edges[place] = {int(e + 1), int(senders[e]), receiver};
}

// Calls visit(block, its place in the plain rows, and in the packed ones), a warp for each block of each row.
// The generated source defines kShapes and kPlaces, of the input and then the output.
template <class Visit>
FRESHET_INLINE void for_each_block(const RowCopy<Real>& copy, Visit visit) {
  if (copy.rows == 0) return;
  const RowShape shape = kShapes[copy.is_output];
  for (Offset i = warp_in_grid(); i < Offset(copy.rows) * shape.blocks; i += gridDim.x * kBlockWarps) {
    const Offset row = i / shape.blocks;
    const BlockPlace block = kPlaces[shape.first_block + int(i - row * shape.blocks)];
    visit(block, row * shape.width + block.offset, row * shape.packed_width + block.packed_offset);
  }
}

// After a bad edge, the results start from NaN.
extern "C" __global__ void pack_and_clear(const RowUpdates<Real> updates, const EdgeOrder order) {
  const Real start = order.starts[order.receivers + 1] == 0 ? 0 : __int_as_float(0x7FC00000);
  FRESHET_UNROLL
  for (const RowCopy<Real>& copy : updates.copies) {
    for_each_block(copy, [&](const BlockPlace& block, Offset plain, Offset packed) {
      const Real* __restrict__ from = copy.from + plain;
      Real* __restrict__ to = copy.to + packed;
      for (int c = lane(); c < block.padded; c += kWarp) {
#pragma unroll 3
        for (int m = 0; m < block.components; ++m)
          to[m * block.padded + c] = c < block.channels ? __ldg(from + c * block.components + m) : 0;
      }
    });
  }
  const Offset thread = blockIdx.x * kBlockThreads + threadIdx.x;
  FRESHET_UNROLL
  for (const auto& span : updates.clears) {
    for (Offset i = 4 * thread; i + 4 <= span.count; i += 4 * gridDim.x * kBlockThreads)
      Pack<4>{start, start, start, start}.store(span.data + i);
    if (thread < span.count % 4) span.data[span.count - 1 - thread] = start;
  }
}

extern "C" __global__ void unpack_rows(const RowUpdates<Real> updates) {
  FRESHET_UNROLL
  for (const RowCopy<Real>& copy : updates.copies) {
    for_each_block(copy, [&](const BlockPlace& block, Offset plain, Offset packed) {
      const Real* __restrict__ from = copy.from + packed;
      Real* __restrict__ to = copy.to + plain;
      const float inverse = 1.0f / block.components;
#pragma unroll 4
      for (int i = lane(); i < block.channels * block.components; i += kWarp) {
        const int c = int((i + 0.5f) * inverse);
        to[i] = (copy.is_output ? to[i] : 0) + __ldg(from + (i - c * block.components) * block.padded + c);
      }
    });
  }
}

}  // namespace freshet::cuda
