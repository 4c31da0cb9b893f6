// Linear maps on tensor cores.
//
// A block has kGroups groups of four warps, each with 64 rows, and kTiles tiles of columns. It takes 64 input channels
// at a time: a slice. The next slice's inputs are loaded into registers during this one's products, and the weights
// of the slice after that are copied to shared memory.
//
// Each row of each slice has its own scale, and slices are added in order. So a row's bits depend neither on the other
// rows nor on the block's shape.
#pragma once

#include "backends/gpu/kernels/map_block.hpp"

namespace freshet::cuda {

template <int kGroups, int kTiles>
class TiledMap : MapBlock {
 public:
  FRESHET_INLINE TiledMap(const Operands<Real>& operands, const MapTables& tables)
      : MapBlock(operands, tables, kRows), tiles_((job_.columns + kTileSide - 1) / kTileSide) {}

  FRESHET_INLINE void run() {
    if (!has_row(job_.part * kRows)) return;
    copy_weights(0, 0);
    copy_weights(1, 1);
    find_rows(job_.part * kRows + kFragmentRows * warp_in_block());
    follow_previous_kernel();
    Fragment inputs = load_inputs(0), sums[kTiles];
    start_sums<kColumns>(sums, 0);
    await_copies();
    share_tiles();
#pragma unroll 1
    for (int s = 0, stage = 0; s < slice_count_; ++s, stage = (stage + 1) % kMapStages) {
      const WeightTile* weights = staged(stage);
      await_copies();
      fence_stores();
      scale_channels(inputs, weights->row_scales);
      const RowScales scales = row_scales(inputs);
      const Factor factor(inputs, scales);
      inputs = load_inputs(s + 1);
      // With the barrier inside a product, one group can split its inputs while another has the tensor cores.
      add_tile(sums[0], factor, scales, weights[0], [&] {
        __syncthreads();
        copy_weights(s + 2, (stage + 2) % kMapStages);
      });
      FRESHET_UNROLL
      for (int t = 1; t < kTiles; ++t) {
        if (t < tiles_) add_tile(sums[t], factor, scales, weights[t], NoWork{});
      }
    }
    store_sums<kColumns>(sums, 0);
  }

 private:
  static_assert(sizeof(WeightTile) % alignof(Tile) == 0);
  static constexpr int kRows = kGroups * kTileSide, kColumns = kTiles * kTileSide,
                       kThreads = kGroups * kTileWarps * kWarp;

  FRESHET_INLINE static WeightTile* staged(int stage) {
    return &shared_memory<WeightTile, sizeof(WeightTile)>() + stage * kTiles;
  }

  FRESHET_INLINE void copy_weights(int s, int stage) const {
    constexpr int kPacks = sizeof(WeightTile) / sizeof(Pack4);
    if (s >= slice_count_) return;
    const Pack4* from = reinterpret_cast<const Pack4*>(weights_of(slices_[s])) + threadIdx.x;
    Pack4* to = reinterpret_cast<Pack4*>(staged(stage)) + threadIdx.x;
    const int left = tiles_ * kPacks - int(threadIdx.x);
    FRESHET_UNROLL
    for (int i = 0; i < kTiles * kPacks; i += kThreads) {
      if (i < left) copy_async(to + i, from + i);
    }
    commit_copies();
  }

  template <class Overlapped>
  FRESHET_INLINE static void add_tile(Fragment& sum, const Factor& factor, RowScales scales, const WeightTile& weights,
                                      Overlapped overlapped) {
    Fragment product;
    add_product<Over::rows>(product, factor, reinterpret_cast<const Tile&>(weights.parts), without_gain(scales),
                            overlapped);
    add_columns<kTileSide>(sum, product, weights.column_scales);
  }

  const int tiles_;
};

}  // namespace freshet::cuda
