// Matrices in shared memory, and a warp's product of a 32 x 32 part of them.
#pragma once

#include "cuda/kernels/warp.hpp"

namespace freshet::cuda {

using Four = Pack<4>;

// The gaps between rows let a warp read a part along either axis with no bank conflict.
template <int Rows, int Width>
struct alignas(16) Tile {
  FRESHET_INLINE static constexpr int offset(int row) { return row * Width + 16 * ((row + 1) / 2) + 4 * (row / 4); }
  FRESHET_INLINE Real* operator[](int row) { return entries + offset(row); }

  Real entries[Rows * (Width + kRowGap)];
};

// A factor of a product has 32 lines, and is read 16 deep at a time. Lane 4 g + t takes four lines, at depths 4 t to
// 4 t + 3. The tensor cores would number both otherwise, but any order serves if both factors keep to it.

// Lines are every Step-th row of a tile, from `first` on.
template <class Matrix, int Step = 1>
struct RowsOf {
  const Real* first;

  FRESHET_INLINE RowsOf(const Matrix& tile, int line) : first(tile.entries + Matrix::offset(Step * line)) {}
  FRESHET_INLINE static constexpr int line(int g, int i) { return 16 * (i / 2) + 4 * (g / 2) + 2 * (i % 2) + g % 2; }
  FRESHET_INLINE void fetch(int g, int t, int depth, Real (&values)[4][4]) const {
    const Real* own = first + Matrix::offset(Step * line(g, 0)) + 4 * t + depth;
    FRESHET_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Four four = Four::load(own + Matrix::offset(Step * line(0, i)));
      for (int j = 0; j < 4; ++j) values[i][j] = four.of[j];
    }
  }
};

template <class Matrix>
struct ColumnsOf {
  const Real* first;

  FRESHET_INLINE ColumnsOf(const Matrix& tile, int line) : first(tile.entries + line) {}
  FRESHET_INLINE static constexpr int line(int g, int i) { return 16 * (g % 2) + 4 * (g / 2) + i; }
  FRESHET_INLINE void fetch(int g, int t, int depth, Real (&values)[4][4]) const {
    const Real* own = first + t * Matrix::offset(4) + line(g, 0) + depth / 16 * Matrix::offset(16);
    FRESHET_UNROLL
    for (int j = 0; j < 4; ++j) {
      const Four four = Four::load(own + Matrix::offset(j));
      for (int i = 0; i < 4; ++i) values[i][j] = four.of[i];
    }
  }
};

#if __CUDA_ARCH__ >= 800
// A float as its nearest TF32, and beside each other in bfloat16, itself and what that leaves.
struct SplitFloat {
  unsigned high, pair;

  FRESHET_INLINE void set(float value, bool rest_first) {
    high = __float_as_uint(value) + 0x1000 & 0xFFFFE000;
    const float rest = value - __uint_as_float(high);
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(rest_first ? rest : value), "f"(rest_first ? value : rest));
  }
};

// One TF32 product of the high parts, and one bfloat16 product of twice the depth for both cross terms. That is good
// to about 2^-21, at two thirds of the cost of three TF32 products.
FRESHET_INLINE void multiply_lines(const float (&a)[4][4], const float (&b)[4][4], float (&sums)[4][4][2]) {
  FRESHET_UNROLL
  for (int j = 0; j < 4; j += 2) {
    SplitFloat left[4][2], right[4][2];
    FRESHET_UNROLL
    for (int i = 0; i < 8; ++i) {
      left[i / 2][i % 2].set(a[i / 2][j + i % 2], true);
      right[i / 2][i % 2].set(b[i / 2][j + i % 2], false);
    }
#define FRESHET_MULTIPLY(shape, type, part)                                                               \
  FRESHET_UNROLL                                                                                          \
  for (int index = 0; index < 8; ++index) {                                                               \
    const int i = index / 4 * 2, n = index % 4;                                                           \
    asm("mma.sync.aligned." shape ".row.col.f32." type "." type                                           \
        ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
        : "+f"(sums[i][n][0]), "+f"(sums[i][n][1]), "+f"(sums[i + 1][n][0]), "+f"(sums[i + 1][n][1])      \
        : "r"(left[i][0].part), "r"(left[i + 1][0].part), "r"(left[i][1].part), "r"(left[i + 1][1].part), \
          "r"(right[n][0].part), "r"(right[n][1].part));                                                  \
  }
    FRESHET_MULTIPLY("m16n8k16", "bf16", pair)
    FRESHET_MULTIPLY("m16n8k8", "tf32", high)
#undef FRESHET_MULTIPLY
  }
}

FRESHET_INLINE void multiply_lines(const double (&a)[4][4], const double (&b)[4][4], double (&sums)[4][4][2]) {
  FRESHET_UNROLL
  for (int index = 0; index < 64; ++index) {
    const int j = index / 16, i = index / 4 % 4, n = index % 4;
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[i][n][0]), "+d"(sums[i][n][1])
        : "d"(a[i][j]), "d"(b[n][j]));
  }
}
#endif

// A lane's share of the 32 x 32 sums: four rows, and twice four neighbouring columns.
template <class Left, class Right>
struct PartProduct {
  Four of[4][2] = {};

  FRESHET_INLINE static int row(int i) { return Left::line(lane() / 4, i); }
  FRESHET_INLINE static int column(int half) { return 16 * half + 4 * (lane() % 4); }

  // `depth` is rounded up to a multiple of 16. The sums start afresh, as tensor cores round them towards zero.
  FRESHET_INLINE void add(const Left& left, const Right& right, int depth) {
    const int g = lane() / 4, t = lane() % 4;
    Real sums[4][4][2] = {}, a[4][4], b[4][4];
#pragma unroll kDepthUnroll
    for (int k = 0; k < depth; k += 16) {
#if __CUDA_ARCH__ >= 800
      left.fetch(g, t, k, a);
      right.fetch(g, t, k, b);
      multiply_lines(a, b, sums);
#else
#pragma unroll 1
      for (int part = 0; part < 4; ++part) {
        left.fetch(g, part, k, a);
        FRESHET_UNROLL
        for (int c = 0; c < 2; ++c) {
          right.fetch(2 * t + c, part, k, b);
          FRESHET_UNROLL
          for (int i = 0; i < 64; ++i) sums[i / 4 % 4][i % 4][c] += a[i / 4 % 4][i / 16] * b[i % 4][i / 16];
        }
      }
#endif
    }
    FRESHET_UNROLL
    for (int index = 0; index < 32; ++index) {
      const int i = index / 8, n = index / 2 % 4, c = index % 2, column = Right::line(c, n);
      of[i][column / 16].of[column % 4] += sums[i][n][c];
    }
  }

  template <class Visit>
  FRESHET_INLINE void for_each(Visit visit) const {
    FRESHET_UNROLL
    for (int index = 0; index < 8; ++index) visit(row(index / 2), column(index % 2), of[index / 2][index % 2]);
  }
};

// The first `count` entries at an address in global memory, or all four. `aligned` also means 0 or all.
FRESHET_INLINE Four load_some(const Real* address, int count, bool aligned) {
  Four four{};
  if (aligned) return count > 0 ? Four::load(address) : four;
  for (int i = 0; i < 4; ++i) four.of[i] = i < count ? address[i] : 0;
  return four;
}

FRESHET_INLINE void add_some(Real* address, const Four& four, int count, bool aligned, int stride = 1) {
  if (aligned) {
    if (count > 0) four.add_atomically(address);
    return;
  }
  for (int i = 0; i < 4; ++i) {
    if (i < count) atomicAdd(address + i * stride, four.of[i]);
  }
}

FRESHET_INLINE bool is_aligned(const void* address) { return reinterpret_cast<unsigned long long>(address) % 16 == 0; }

}  // namespace freshet::cuda
