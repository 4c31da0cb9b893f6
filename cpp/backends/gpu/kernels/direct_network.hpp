// The steps of a radial network that runs for each edge, other than its linear maps. They serve all models.
#pragma once

#include "backends/gpu/kernels/blocks/lanes.hpp"
#include "math/direct_network.hpp"

namespace freshet::cuda {

// A block has one receiver. Its samples follow those of the receivers before it.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    sample_edges(const DistanceBasis basis, const Operands<Real> operands, const Samples<Real> samples) {
  const int index = blockIdx.x, receiver = operands.first + index;
  int earlier = 0;
  for (int i = threadIdx.x; i < index; i += kBlockThreads) earlier += operands.edges.counts[operands.first + i];
  const int first = block_sum(earlier);
  const bool is_last = index == operands.count - 1;
  const int count = operands.edges.counts[receiver] + (is_last ? kSpareSamples : 0);
  if (threadIdx.x == 0) {
    samples.first_rows[index] = first * samples.rows_per_sample;
    if (is_last) *samples.rows = (first + count) * samples.rows_per_sample;
  }
  for (int e = threadIdx.x; e < count; e += kBlockThreads) basis.write_edge(operands, samples, first, receiver, e);
}

// A warp has one sample at a time.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    apply_layer(const DirectLayer<Real> layer, const Operands<Real> operands, const Samples<Real> samples) {
  const int count = *samples.rows / samples.rows_per_sample;
  for (int index = warp_in_grid(); index < count; index += gridDim.x * kBlockWarps) {
    layer.apply<Lanes<4, 1>>(operands, samples, index);
  }
}

}  // namespace freshet::cuda
