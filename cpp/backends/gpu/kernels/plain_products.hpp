// Products of slabs and squares in ordinary arithmetic: for float64, and GPUs before Ampere.
// split_products.hpp has the same interface, and documents it.
#pragma once

#include "backends/gpu/kernels/slab.hpp"

namespace freshet::cuda {

FRESHET_INLINE int axis_row(int half) { return kSlabRows * warp_in_block() + Slab::row(half); }

struct Largest {
  FRESHET_INLINE void include(const Slab&) {}
  FRESHET_INLINE Units by_row() const { return {1, 1}; }
  FRESHET_INLINE Units in_block(Real*) const { return {1, 1}; }
};

struct Factor {
  Slab slab;

  FRESHET_INLINE Factor(const Slab& slab, Units) : slab(slab) {}
  FRESHET_INLINE void store(Square& square) const { square.store(slab); }
};

FRESHET_INLINE void share_squares() { __syncthreads(); }

FRESHET_INLINE const Real* entry(const Square& square, int row, int column) {
  return square.entries + row * kSide + (column ^ row % 2 * 16);
}

FRESHET_INLINE Factor transposed(const Square& square, const Real*, Units& units) {
  Slab slab;
  slab.for_each([&](int half, int column, Four& four) {
    for (int i = 0; i < 4; ++i) four.of[i] = *entry(square, column + i, axis_row(half));
  });
  return {slab, units = {1, 1}};
}

template <Over kOver, class Meanwhile = Idle>
FRESHET_INLINE void add_product(Slab& sum, const Factor& factor, const Square& square, Units,
                                Meanwhile meanwhile = {}) {
  meanwhile();
#pragma unroll 1
  for (int source = 0; source < 4; ++source) {
    FRESHET_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const int depth = 16 * step + 4 * source;
      Real left[2][4];
      FRESHET_UNROLL
      for (int i = 0; i < 8; ++i)
        left[i / 4][i % 4] = __shfl_sync(kAllLanes, factor.slab.of[i / 4][step].of[i % 4], source, 4);
      FRESHET_UNROLL
      for (int i = 0; i < 4 * kSteps; ++i) {
        const int n = i / 4, line = i % 4, column = 16 * n + 4 * (lane() % 4);
        const Four right =
            Four::load(kOver == Over::rows ? entry(square, depth + line, column) : entry(square, column + line, depth));
        FRESHET_UNROLL
        for (int j = 0; j < 8; ++j) {
          const int half = j / 4, k = kOver == Over::rows ? line : j % 4, c = kOver == Over::rows ? j % 4 : line;
          sum.of[half][n].of[c] += left[half][k] * right.of[j % 4];
        }
      }
    }
  }
}

}  // namespace freshet::cuda
