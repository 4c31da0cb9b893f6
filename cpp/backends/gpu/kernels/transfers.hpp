// Small copies and clears. CUDA's own would break the chain of kernels that start early, and take longer to start.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"

namespace freshet::cuda {

// Either array may be in the host's pinned memory. With no `from`, it writes zeros.
extern "C" __global__ void copy_words(Word* to, const Word* from, int count) {
  follow_previous_kernel();
  const int index = blockIdx.x * kCopyThreads + threadIdx.x;
  if (index < count) to[index] = from ? from[index] : 0;
}

}  // namespace freshet::cuda
