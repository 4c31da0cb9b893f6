// Hopper's products with factors of float16 pairs in shared memory, laid out as math/wide_weights.hpp describes.
#pragma once

#include "backends/gpu/kernels/blocks/memory.hpp"
#include "math/wide_weights.hpp"

namespace freshet::cuda {

// Describes such a factor to the tensor cores. It must be aligned to 1,024 bytes.
struct SharedFactor {
  unsigned long long descriptor;
  int lines;  // for each 32 channels

  FRESHET_INLINE SharedFactor(const void* first, int lines)
      : descriptor(1ull << 62 | 1024ull / 16 << 32 | 1 << 16 | shared_address(first) / 16), lines(lines) {}

  // The high or the low parts of 16 channels.
  FRESHET_INLINE unsigned long long at(int step, bool low) const {
    return descriptor + (step / 2 * lines * sizeof(SplitLine) + 64 * low + step % 2 * 32) / 16;
  }
};

#define FRESHET_FOUR(n) "+f"(sums_[n]), "+f"(sums_[n + 1]), "+f"(sums_[n + 2]), "+f"(sums_[n + 3])
#define FRESHET_SIXTEEN(n) FRESHET_FOUR(n), FRESHET_FOUR(n + 4), FRESHET_FOUR(n + 8), FRESHET_FOUR(n + 12)

// 64 rows, of which the four warps of a group hold 16 each. All four make every call. Tensor cores round towards zero,
// so small terms should come first.
template <int kColumns>
class GroupProduct {
 public:
  FRESHET_INLINE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

  // The first term does not add.
  template <bool kAdds>
  FRESHET_INLINE void multiply(unsigned long long a, unsigned long long b) {
    static_assert(kColumns == 128);
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
        "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
        "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, "
        "%59, %60, %61, %62, %63}, %64, %65, %66, 1, 1, 0, 0;"
        : FRESHET_SIXTEEN(0), FRESHET_SIXTEEN(16), FRESHET_SIXTEEN(32), FRESHET_SIXTEEN(48)
        : "l"(a), "l"(b), "n"(int(kAdds)));
  }

  // The same with the first factor in registers.
  template <bool kAdds>
  FRESHET_INLINE void multiply(const unsigned (&a)[4], unsigned long long b) {
    if constexpr (kColumns == 32) {
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {"
          "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19}, %20, "
          "%21, 1, 1, 0;"
          : FRESHET_SIXTEEN(0)
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(kAdds)));
    } else if constexpr (kColumns == 64) {
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {"
          "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
          "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, {%32, %33, %34, %35}, %36, %37, 1, 1, 0;"
          : FRESHET_SIXTEEN(0), FRESHET_SIXTEEN(16)
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(kAdds)));
    } else {
      static_assert(kColumns == 96);
      asm volatile(
          "wgmma.mma_async.sync.aligned.m64n96k16.f32.f16.f16 {"
          "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, "
          "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
          "%40, %41, %42, %43, %44, %45, %46, %47}, {%48, %49, %50, %51}, %52, %53, 1, 1, 0;"
          : FRESHET_SIXTEEN(0), FRESHET_SIXTEEN(16), FRESHET_SIXTEEN(32)
          : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(kAdds)));
    }
  }

  FRESHET_INLINE void finish() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    // Nothing may read the sums before that wait.
    FRESHET_UNROLL
    for (int i = 0; i < kColumns / 2; i += 16) asm volatile("" : FRESHET_SIXTEEN(i));
  }

  // Rows and columns are a Fragment's: entry i of the four in a step of 16 columns.
  FRESHET_INLINE float at(int half, int step, int i) const { return sums_[8 * step + i / 2 * 4 + 2 * half + i % 2]; }

 private:
  float sums_[kColumns / 2];
};

#undef FRESHET_SIXTEEN
#undef FRESHET_FOUR

}  // namespace freshet::cuda
