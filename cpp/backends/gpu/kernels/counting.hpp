// The parts of a counting sort.
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"

namespace freshet::cuda {

FRESHET_INLINE Offset add_to_count(Offset* count, Offset change) {
  return Offset(atomicAdd(reinterpret_cast<unsigned long long*>(count), static_cast<unsigned long long>(change)));
}

FRESHET_INLINE Offset warp_running_sum(Offset value) {
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Offset earlier = __shfl_up_sync(kAllLanes, value, distance);
    if (lane() >= distance) value += earlier;
  }
  return value;
}

// In place, by one block. Each value counts towards later ones as the next multiple of kMultiple.
template <int kMultiple>
FRESHET_INLINE void sum_up(Offset* values, int count) {
  __shared__ Offset warp_totals[kScanThreads / kWarp];
  Offset carried = 0;
  for (int first = 0; first < count; first += kScanThreads) {
    const int index = first + threadIdx.x;
    const Offset value = index < count ? values[index] : 0, padding = -value & kMultiple - 1;
    const Offset within_warp = warp_running_sum(value + padding);
    if (lane() == kWarp - 1) warp_totals[warp_in_block()] = within_warp;
    __syncthreads();
    const Offset total = warp_totals[lane()], through = warp_running_sum(total);
    const Offset before = __shfl_sync(kAllLanes, through - total, warp_in_block());
    if (index < count) values[index] = carried + before + within_warp - padding;
    carried += __shfl_sync(kAllLanes, through, kWarp - 1);
    __syncthreads();
  }
}

extern "C" __global__ void __launch_bounds__(kScanThreads) running_sum(Offset* values, int count) {
  sum_up<1>(values, count);
}

}  // namespace freshet::cuda
