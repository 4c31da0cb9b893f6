// Programmatic dependent launch, from sm_90 on: a kernel that Stream::launch_early() starts can set itself up while the
// previous kernel's last blocks finish.
#pragma once

#include "backends/gpu/kernels/arguments.hpp"

namespace freshet::cuda {

FRESHET_INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// In a kernel that starts early, at least one block must call this, so that its end implies that of all earlier ones.
FRESHET_INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Comes before a kernel's first access to anything that other kernels write. At most one kernel then starts early.
FRESHET_INLINE void follow_previous_kernel() {
  wait_for_previous_kernel();
  let_next_kernel_start();
}

}  // namespace freshet::cuda
