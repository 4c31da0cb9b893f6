// Products of fragments and tiles in ordinary arithmetic: for float64, and GPUs before Ampere.
// split_products.hpp has the same interface, and documents it.
#pragma once

#include "backends/gpu/kernels/blocks/tile.hpp"

namespace freshet::cuda {

FRESHET_INLINE int axis_row(int half) { return kFragmentRows * warp_in_team() + Fragment::row(half); }

struct RowMaxima {
  FRESHET_INLINE void include(const Fragment&) {}
  FRESHET_INLINE RowScales by_row() const { return {1, 1}; }
  template <int kWarps>
  FRESHET_INLINE RowScales in_block(Real*) const {
    return {1, 1};
  }
};

FRESHET_INLINE RowScales row_scales(const Fragment&) { return {1, 1}; }

struct Factor {
  Fragment fragment;

  FRESHET_INLINE Factor(const Fragment& fragment, RowScales) : fragment(fragment) {}
  FRESHET_INLINE void store(Tile& tile) const { tile.store(fragment); }
};

FRESHET_INLINE void fence_stores() {}
FRESHET_INLINE void share_tiles() { __syncthreads(); }

FRESHET_INLINE const Real* entry(const Tile& tile, int row, int column) {
  return tile.entries + row * kTileSide + (column ^ row % 2 * 16);
}

FRESHET_INLINE Factor transposed(const Tile& tile, const Real*, RowScales& scales) {
  Fragment fragment;
  fragment.for_each([&](int half, int column, Pack4& four) {
    for (int i = 0; i < 4; ++i) four.of[i] = *entry(tile, column + i, axis_row(half));
  });
  return {fragment, scales = {1, 1}};
}

template <Over kOver, class Overlapped = NoWork>
FRESHET_INLINE void add_product(Fragment& sum, const Factor& factor, const Tile& tile, RowScales,
                                Overlapped overlapped = {}) {
  overlapped();
#pragma unroll 1
  for (int source = 0; source < 4; ++source) {
    FRESHET_UNROLL
    for (int step = 0; step < kTileSteps; ++step) {
      const int depth = 16 * step + 4 * source;
      Real left[2][4];
      FRESHET_UNROLL
      for (int i = 0; i < 8; ++i)
        left[i / 4][i % 4] = __shfl_sync(kAllLanes, factor.fragment.of[i / 4][step].of[i % 4], source, 4);
      FRESHET_UNROLL
      for (int i = 0; i < 4 * kTileSteps; ++i) {
        const int n = i / 4, line = i % 4, column = 16 * n + 4 * (lane() % 4);
        const Pack4 right =
            Pack4::load(kOver == Over::rows ? entry(tile, depth + line, column) : entry(tile, column + line, depth));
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
