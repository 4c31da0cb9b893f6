#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"

namespace freshet::cuda {

// Replaces each row by the sum of its structure's. A block has one structure and one panel of columns. It sums in
// float64 and in a fixed order. The atoms of structure s are members[starts[s]] up to members[starts[s + 1]].
extern "C" __global__ void __launch_bounds__(kSumWarps* kWarp)
    sum_over_structures(const int* starts, const int* members, const Rows<Real> rows) {
  __shared__ double parts[kSumWarps][kWarp];
  const int column = blockIdx.y * kWarp + lane();
  const int first = starts[blockIdx.x] + warp_in_block(), end = starts[blockIdx.x + 1];
  double sum = 0;
#pragma unroll 4
  for (int i = first; i < end; i += kSumWarps) sum += rows[members[i]][column];
  parts[warp_in_block()][lane()] = sum;
  __syncthreads();
  sum = 0;
  for (int warp = 0; warp < kSumWarps; ++warp) sum += parts[warp][lane()];
  for (int i = first; i < end; i += kSumWarps) rows[members[i]][column] = Real(sum);
}

}  // namespace freshet::cuda
