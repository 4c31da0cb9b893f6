// Sorting edges by receiver, and moving rows between e3nn's layout and the packed one.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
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

// An edge on its way into the order. Its receiver is -1 if it is past the end, or has a bad index.
class UnsortedEdge {
 public:
  UnsortedEdge() = default;
  FRESHET_INLINE UnsortedEdge(const EdgeOrder& order, const Offset* senders, const Offset* receivers, Offset e) {
    const Offset sender = e < order.count ? senders[e] : -1, receiver = e < order.count ? receivers[e] : -1;
    sender_ = int(sender), receiver_ = order.holds(sender, receiver) ? int(receiver) : -1;
  }

  // `bad` is in the memory of the host. The count of bad edges lets only one of them write there.
  FRESHET_INLINE void count(const EdgeOrder& order, const Offset* senders, const Offset* receivers, Offset e,
                            BadEdge* bad) const {
    const SameReceiver same(receiver_);
    if (receiver_ >= 0) {
      if (lane() == same.first()) add_to_count(order.starts + receiver_, same.count());
    } else if (e < order.count && add_to_count(order.starts + order.receivers + 1, 1) == 0) {
      *bad = {0, e, senders[e], receivers[e], order.senders, order.receivers};
      __threadfence_system();
      bad->found = 1;
    }
  }

  // Turns each receiver's end into its start. Edges are numbered from 1 here, which leaves 0 for padding.
  FRESHET_INLINE void place(const EdgeOrder& order, Offset e) const {
    const SameReceiver same(receiver_);
    if (receiver_ < 0) return;
    const Offset end = lane() == same.first() ? add_to_count(order.starts + receiver_, -same.count()) : 0;
    const Offset first = __shfl_sync(same.lanes, end, same.first()) - same.count();
    order.edges[first + lanes_before(same.lanes)] = {int(e + 1), sender_, receiver_};
  }

 private:
  int sender_, receiver_;
};

extern "C" __global__ void count_edges(const EdgeOrder order, const Offset* senders, const Offset* receivers,
                                       BadEdge* bad) {
  const Offset e = Offset(blockIdx.x) * kBlockThreads + threadIdx.x;
  UnsortedEdge(order, senders, receivers, e).count(order, senders, receivers, e, bad);
}

extern "C" __global__ void __launch_bounds__(kScanThreads) find_ends(const EdgeOrder order) {
  sum_up<kEdgeMultiple>(order.starts, order.receivers + 1);
}

extern "C" __global__ void place_edges(const EdgeOrder order, const Offset* senders, const Offset* receivers) {
  const Offset e = Offset(gridDim.x - 1 - blockIdx.x) * kBlockThreads + threadIdx.x;
  UnsortedEdge(order, senders, receivers, e).place(order, e);
}

// All three in one block, with the counts in shared memory, since a small graph's launches take longer than its work.
extern "C" __global__ void __launch_bounds__(kScanThreads)
    order_few_edges(const EdgeOrder given, const Offset* senders, const Offset* receivers, BadEdge* bad) {
  __shared__ Offset starts[kFewReceivers + 2];
  const EdgeOrder order{starts, given.edges, given.count, given.senders, given.receivers};
  UnsortedEdge edges[kFewEdgeTurns];
  const auto for_each_edge = [&](auto visit) {
    FRESHET_UNROLL
    for (int turn = 0; turn < kFewEdgeTurns; ++turn) {
      if (turn * kScanThreads < order.count) visit(edges[turn], turn * kScanThreads + threadIdx.x);
    }
  };
  for_each_edge([&](UnsortedEdge& edge, int e) { edge = {order, senders, receivers, e}; });
  for (int i = threadIdx.x; i < order.receivers + 2; i += kScanThreads) starts[i] = 0;
  __syncthreads();
  for_each_edge([&](const UnsortedEdge& edge, int e) { edge.count(order, senders, receivers, e, bad); });
  __syncthreads();
  sum_up<kEdgeMultiple>(starts, order.receivers + 1);
  for (int i = threadIdx.x; i < order.receivers; i += kScanThreads) {
    for (Offset padding = starts[i]; padding % kEdgeMultiple; ++padding) order.edges[padding] = {};
  }
  __syncthreads();
  for_each_edge([&](const UnsortedEdge& edge, int e) { edge.place(order, e); });
  __syncthreads();
  for (int i = threadIdx.x; i < order.receivers + 2; i += kScanThreads) given.starts[i] = starts[i];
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

// The output's rows that have no edges, or the first or last edge of a warp's share.
FRESHET_INLINE void clear_shared_rows(const RowUpdates<Real>& updates, const EdgeOrder& order, Real start) {
  const int edges = int(order.starts[order.receivers]), share = warp_share(edges, updates.storing_warps);
  const int width = kShapes[1].width;
  for (Offset row = warp_in_grid(); row < order.receivers; row += gridDim.x * kBlockWarps) {
    const int first = int(order.starts[row]), end = int(order.starts[row + 1]);
    if (!order.has_bad_edge() && 0 < first && first < end && end < edges && (first - 1) / share == end / share)
      continue;
    for (int i = lane(); i < width; i += kWarp) updates.stored_output[row * width + i] = start;
  }
}

// After a bad edge, the results start from NaN. The convolution can load W meanwhile (programmatic dependent launch).
extern "C" __global__ void pack_and_clear(const RowUpdates<Real> updates, const EdgeOrder order) {
  let_next_kernel_start();
  const Real start = order.has_bad_edge() ? __int_as_float(0x7FC00000) : 0;
  if (updates.stored_output) clear_shared_rows(updates, order, start);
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
