// Access to global and shared memory: partial packs, atomic sums, prefetches and asynchronous copies.
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"

namespace freshet::cuda {

using Pack4 = Pack<4>;

// The first `count` entries at an address in global memory, or all four. With `aligned`, it is none or all.
FRESHET_INLINE Pack4 load_some(const Real* address, int count, bool aligned, int stride = 1) {
  Pack4 four{};
  if (aligned) return count > 0 ? Pack4::load(address) : four;
  for (int i = 0; i < 4; ++i) four.of[i] = i < count ? address[i * stride] : 0;
  return four;
}

FRESHET_INLINE void add_some(Real* address, const Pack4& four, int count, bool aligned, int stride = 1) {
  if (aligned) {
    if (count > 0) four.add_atomically(address);
    return;
  }
  for (int i = 0; i < 4; ++i) {
    if (i < count) atomicAdd(address + i * stride, four.of[i]);
  }
}

// Calls work(aligned) with a constant, so that the branch is taken once and not for each access.
template <class Work>
FRESHET_INLINE void by_alignment(bool aligned, Work work) {
  aligned ? work(true) : work(false);
}

FRESHET_INLINE bool is_aligned(const void* address) { return reinterpret_cast<unsigned long long>(address) % 16 == 0; }

// An atomic sum in global memory. atomicAdd() would test which memory a computed address is in.
FRESHET_INLINE void add_to(float* sum, float term) {
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(sum), "f"(term));
}
FRESHET_INLINE void add_to(double* sum, double term) {
  asm volatile("red.global.add.f64 [%0], %1;" ::"l"(sum), "d"(term));
}

FRESHET_INLINE void prefetch(const Real* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

FRESHET_INLINE unsigned shared_address(const void* address) { return unsigned(__cvta_generic_to_shared(address)); }

// Starts to copy 16 bytes from global to shared memory. Before Ampere, it is done at once.
FRESHET_INLINE void copy_async(void* to, const void* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
#else
  *static_cast<float4*>(to) = *static_cast<const float4*>(from);
#endif
}

// The same for 4 bytes, from Ampere on.
FRESHET_INLINE void copy_word_async(void* to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

// Makes one group of the copies that this thread has started since the last group.
FRESHET_INLINE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest groups. Other threads see the copies after a barrier.
template <int kLatest = 0>
FRESHET_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kLatest) : "memory");
#endif
}

}  // namespace freshet::cuda
