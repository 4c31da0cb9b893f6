// Tensor-core instructions for float16: mma from Ampere on, and wgmma on Hopper. A word holds two float16.
#pragma once

#include "backends/gpu/kernels/blocks/memory.hpp"

namespace freshet::cuda {

FRESHET_INLINE unsigned nearest_pair(float first, float second) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

FRESHET_INLINE void unpair(unsigned pair, float& first, float& second) {
  asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(first), "=f"(second)
      : "r"(pair));
}

// Rounds two numbers to float16, and then what that left out.
FRESHET_INLINE void split_pair(float first, float second, unsigned& high, unsigned& low) {
  float first_high, second_high;
  unpair(high = nearest_pair(first, second), first_high, second_high);
  low = nearest_pair(first - first_high, second - second_high);
}

FRESHET_INLINE unsigned pair_product(unsigned a, unsigned b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

// Four 8 x 8 matrices. Each lane gives the address of one of their rows.
template <bool kTransposed>
FRESHET_INLINE void load_matrices(unsigned (&words)[4], unsigned address) {
#define FRESHET_LOAD(mode)                                                                \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(address)                                                             \
               : "memory")
  if constexpr (kTransposed) {
    FRESHET_LOAD(".trans");
  } else {
    FRESHET_LOAD("");
  }
#undef FRESHET_LOAD
}

// Four 8 x 8 matrices, of 128 bytes each, in two pairs. The strides are in bytes.
FRESHET_INLINE void store_matrices(const unsigned (&words)[4], char* first, int next_matrix, int next_pair) {
#if __CUDA_ARCH__ >= 900
  const unsigned address =
      shared_address(first) + lane() / 8 % 2 * next_matrix + lane() / 16 * next_pair + lane() % 8 * 16;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3]), "r"(address)
               : "memory");
#else
  FRESHET_UNROLL
  for (int i = 0; i < 4; ++i)
    reinterpret_cast<unsigned*>(first + i % 2 * next_matrix + i / 2 * next_pair)[lane()] = words[i];
#endif
}

#define FRESHET_SUMS(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])

// sums += a b, for 16 x 16 times 16 x 8.
FRESHET_INLINE void multiply_in_warp(float (*sums)[4], const unsigned (&a)[4], const unsigned* b) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : FRESHET_SUMS(0)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define FRESHET_WARP_GROUPS

// What a thread has stored must pass this before multiply_in_group() reads it.
FRESHET_INLINE void fence_stores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

FRESHET_INLINE void begin_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// sums (+)= a b in four warps, for 64 x 16 times 16 x 64. `b` describes 8 x 8 matrices in shared memory.
template <bool kTransposed, bool kAdds>
FRESHET_INLINE void multiply_in_group(float (&sums)[8][4], const unsigned (&a)[4], unsigned long long b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, "
      "%13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, %37, 1, 1, %38;"
      : FRESHET_SUMS(0), FRESHET_SUMS(1), FRESHET_SUMS(2), FRESHET_SUMS(3), FRESHET_SUMS(4), FRESHET_SUMS(5),
        FRESHET_SUMS(6), FRESHET_SUMS(7)
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(kAdds)), "n"(int(kTransposed)));
}

FRESHET_INLINE void end_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

FRESHET_INLINE void await_group(float (&sums)[8][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;"
               : FRESHET_SUMS(0), FRESHET_SUMS(1), FRESHET_SUMS(2), FRESHET_SUMS(3), FRESHET_SUMS(4), FRESHET_SUMS(5),
                 FRESHET_SUMS(6), FRESHET_SUMS(7)
               :
               : "memory");
}
#else
FRESHET_INLINE void fence_stores() {}
#endif

#undef FRESHET_SUMS

}  // namespace freshet::cuda
