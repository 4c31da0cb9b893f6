// Sorting edges by receiver, and moving rows between e3nn's layout and the packed one.
#pragma once

#include "cuda/kernels/counting.hpp"
#include "cuda/kernels/standalone_arguments.hpp"

namespace freshet::cuda {

// `bad` is in the memory of the host. The count of bad edges lets only one of them write there.
extern "C" __global__ void count_edges(const EdgeOrder order, const Offset* senders, const Offset* receivers,
                                       BadEdge* bad) {
  const Offset e = Offset(blockIdx.x) * kBlockThreads + threadIdx.x;
  if (e >= order.count) return;
  if (order.holds(senders[e], receivers[e])) {
    add_to_count(order.starts + receivers[e], 1);
  } else if (add_to_count(order.starts + order.receivers + 1, 1) == 0) {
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
  if (e < 0 || !order.holds(senders[e], receivers[e])) return;
  order.edges[add_to_count(order.starts + receivers[e], -1) - 1] = {int(e + 1), int(senders[e]), int(receivers[e])};
}

// A warp takes one block of one row. The generated source defines kPlaces, of the input's blocks and then the output's.
extern "C" __global__ void pack_rows(int rows, int first_block, int width, int packed_width,
                                     const Real* __restrict__ plain, Real* __restrict__ packed) {
  const Offset row = warp_in_grid();
  if (row >= rows) return;
  const BlockPlace block = kPlaces[first_block + blockIdx.y];
  plain += row * width + block.offset;
  packed += row * packed_width + block.packed_offset;
  for (int c = lane(); c < block.padded; c += kWarp) {
#pragma unroll 3
    for (int m = 0; m < block.components; ++m)
      packed[m * block.padded + c] = c < block.channels ? plain[c * block.components + m] : 0;
  }
}

extern "C" __global__ void unpack_rows(int rows, int first_block, int width, int packed_width,
                                       const Real* __restrict__ packed, Real* __restrict__ plain,
                                       const EdgeOrder order) {
  const Offset row = warp_in_grid();
  if (row >= rows) return;
  const BlockPlace block = kPlaces[first_block + blockIdx.y];
  const bool complete = order.starts[order.receivers + 1] == 0;
  const float inverse = 1.0f / block.components;
  plain += row * width + block.offset;
  packed += row * packed_width + block.packed_offset;
#pragma unroll 4
  for (int i = lane(); i < block.channels * block.components; i += kWarp) {
    const int c = int((i + 0.5f) * inverse);
    plain[i] = complete ? packed[(i - c * block.components) * block.padded + c] : Real(__int_as_float(0x7FC00000));
  }
}

}  // namespace freshet::cuda
