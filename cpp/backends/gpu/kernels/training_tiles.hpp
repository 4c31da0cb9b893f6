// The shared memory of a block that multiplies by a part of W. The generated source defines kWideTiles, kTeams,
// kHoldsMatrix, kHoldsNarrow and kHoldsTotal, and includes one of plain_products.hpp and split_products.hpp.
#pragma once

#include "backends/gpu/kernels/blocks/tile.hpp"

namespace freshet::cuda {

FRESHET_INLINE int team_in_block() { return kTeams == 1 ? 0 : warp_in_block() / kTileWarps; }

// A named barrier, so that one team's products overlap another's other work.
FRESHET_INLINE void wait_for_team() {
  if constexpr (kTeams == 1) {
    __syncthreads();
  } else {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + team_in_block()), "n"(kTileWarps * kWarp) : "memory");
  }
}

// Each team works on kTileSide rows at a time. `matrix`, which they share, maps between the rows' narrow form, which is
// one tile, and their wide form, which is kWideTiles.
class SharedTiles {
 public:
  FRESHET_INLINE Tile& matrix(int s) { return tiles_[s]; }
  FRESHET_INLINE Tile& wide(int s) { return tiles_[kHoldsMatrix * kWideTiles + team_in_block() * kTeamTiles + s]; }
  FRESHET_INLINE Tile& narrow() { return wide(kWideTiles); }
  FRESHET_INLINE Tile& total() { return wide(kWideTiles + 1); }

  // Calls fill(s, fragment) for this warp's rows, which axis_row() numbers. Returns the scales.
  template <class Fill>
  FRESHET_INLINE RowScales load_matrix(Fill fill) {
    constexpr int kTurns = (kWideTiles + kTeams - 1) / kTeams;
    Fragment fragments[kTurns];
    RowMaxima largest;
    FRESHET_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (const int s = turn * kTeams + team_in_block(); s < kWideTiles) fill(s, fragments[turn]);
    }
    for (const Fragment& fragment : fragments) largest.include(fragment);
    const RowScales scales = largest.in_block<kTeams * kTileWarps>(exchange_);
    FRESHET_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (const int s = turn * kTeams + team_in_block(); s < kWideTiles)
        Factor(fragments[turn], scales).store(matrix(s));
    }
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
    fence_stores();
    wait_for_team();
    return weights_ + team_in_block() * kTileSide;
  }

 private:
  static constexpr int kTeamTiles = kWideTiles + kHoldsNarrow + kHoldsTotal;

  FRESHET_INLINE Real& own_weight(int half) { return weights_[kFragmentRows * warp_in_block() + Fragment::row(half)]; }

  // A kernel that uses only the matrix needs no memory after it.
  Real weights_[kTeams * kTileSide], exchange_[kTileSide];
  Tile tiles_[kHoldsMatrix * kWideTiles + kTeams * kTeamTiles];
};

}  // namespace freshet::cuda
