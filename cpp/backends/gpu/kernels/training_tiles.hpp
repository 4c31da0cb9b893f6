// The shared memory of a block that multiplies by a part of W. The generated source defines kWideTiles, kHoldsMatrix
// and kHoldsNarrow, and includes one of plain_products.hpp and split_products.hpp.
#pragma once

#include "backends/gpu/kernels/blocks/tile.hpp"

namespace freshet::cuda {

// The block works on kTileSide rows at a time. `matrix` maps between their narrow form, which is one tile, and their
// wide form, which is kWideTiles.
class SharedTiles {
 public:
  FRESHET_INLINE Tile& matrix(int s) { return tiles_[s]; }
  FRESHET_INLINE Tile& wide(int s) { return tiles_[kHoldsMatrix * kWideTiles + s]; }
  FRESHET_INLINE Tile& narrow() { return tiles_[(kHoldsMatrix + 1) * kWideTiles]; }

  // Calls fill(s, fragment) for this warp's rows, which axis_row() numbers. Returns the scales.
  template <class Fill>
  FRESHET_INLINE RowScales load_matrix(Fill fill) {
    Fragment fragments[kWideTiles];
    RowMaxima largest;
    FRESHET_UNROLL
    for (int s = 0; s < kWideTiles; ++s) fill(s, fragments[s]);
    for (const Fragment& fragment : fragments) largest.include(fragment);
    const RowScales scales = largest.in_block(exchange_);
    FRESHET_UNROLL
    for (int s = 0; s < kWideTiles; ++s) Factor(fragments[s], scales).store(matrix(s));
    share_tiles();
    return scales;
  }

  // The scales are kept in shared memory too, which spares registers.
  FRESHET_INLINE void store_narrow(const Factor& factor, RowScales scales) {
    factor.store(narrow());
    for (int half = 0; lane() % 4 == 0 && half < 2; ++half) own_weight(half) = scales.of[half];
  }

  // Shares the narrow and the wide factors for transposed(), and returns its weights.
  FRESHET_INLINE const Real* share(RowScales of_wide) {
    for (int half = 0; lane() % 4 == 0 && half < 2; ++half) own_weight(half) *= of_wide.of[half];
    share_tiles();
    return weights_;
  }

 private:
  FRESHET_INLINE Real& own_weight(int half) { return weights_[kFragmentRows * warp_in_block() + Fragment::row(half)]; }

  // A kernel that uses only the matrix needs no memory after it.
  Real weights_[kTileSide], exchange_[kTileSide];
  Tile tiles_[(kHoldsMatrix + 1) * kWideTiles + kHoldsNarrow];
};

}  // namespace freshet::cuda
