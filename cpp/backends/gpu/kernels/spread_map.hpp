// Linear maps of few rows, where the time goes into waiting. A block has only 16 rows, and each of its warps takes 32
// columns and every so-manyth slice. So most warps have one product to make, and hold its weights before the inputs
// are ready.
#pragma once

#include "backends/gpu/kernels/map_block.hpp"

namespace freshet::cuda {

class SpreadMap : MapBlock {
 public:
  FRESHET_INLINE SpreadMap(const Operands<Real>& operands, const MapTables& tables)
      : MapBlock(operands, tables, kFragmentRows),
        ways_(spread_ways(slice_count_)),
        way_(warp_in_block() % ways_),
        column_(warp_in_block() / ways_ * kWarp) {}

  FRESHET_INLINE void run() {
    if (!has_row(job_.part * kFragmentRows)) return;
    const bool has_columns = column_ < job_.columns, leads = has_columns && way_ == 0;
    const int first = has_columns ? way_ : slice_count_;
    copy_weights(first);
    find_rows(job_.part * kFragmentRows);
    follow_previous_kernel();
    Fragment inputs = load_inputs(first), sum;
    if (leads) start_sums<kWarp>(&sum, column_);
#pragma unroll 1
    for (int s = first; s < slice_count_; s += ways_) {
      await_copies();
      __syncwarp();
      scale_channels(inputs, staged(0).row_scales);
      const RowScales scales = row_scales(inputs);
      const Factor factor(inputs, scales);
      inputs = load_inputs(s + ways_);
      add_panel(sum, factor, scales);
      __syncwarp();
      copy_weights(s + ways_);
    }
    if (ways_ > 1) add_other_ways(sum, leads);
    if (leads) store_sums<kWarp>(&sum, column_);
  }

 private:
  // Of this warp, or of a later one.
  FRESHET_INLINE static WeightPanel& staged(int later) {
    return (&shared_memory<WeightPanel, sizeof(WeightPanel)>())[warp_in_block() + later];
  }

  FRESHET_INLINE void copy_weights(int s) const {
    if (s >= slice_count_) return;
    const int column = job_.column % kTileSide + column_, half = column / kWarp % 2;
    const WeightTile& tile = reinterpret_cast<const WeightTile*>(weights_of(slices_[s]))[column / kTileSide];
    WeightPanel& panel = staged(0);
    FRESHET_UNROLL
    for (int i = 0; i < 16; ++i) {
      copy_async(panel.parts[i / 2][i % 2][lane() / 8][lane() % 8],
                 tile.parts[i / 2][i % 2][4 * half + lane() / 8][lane() % 8]);
    }
    if (lane() < kTileSide / 4) copy_async(panel.row_scales + 4 * lane(), tile.row_scales + 4 * lane());
    if (lane() < kWarp / 4)
      copy_async(panel.column_scales + 4 * lane(), tile.column_scales + kWarp * half + 4 * lane());
    commit_copies();
  }

  FRESHET_INLINE static void add_panel(Fragment& sum, const Factor& factor, RowScales scales) {
    constexpr int kGroups = kWarp / 8;
    float sums[kGroups][4];
    multiply_parts<true>(sums, factor, staged(0).parts, kNextPart / 2, kNextRows / 2, kNextColumns);
    Fragment product;
    add_scaled_sums(product, sums, without_gain(scales));
    add_columns<kWarp>(sum, product, staged(0).column_scales);
  }

  // The sums take the place of the weights.
  FRESHET_INLINE void add_other_ways(Fragment& sum, bool leads) const {
    const auto place = [](int later, int i) {
      return reinterpret_cast<Real*>(&staged(later)) + 4 * (i * kWarp + lane());
    };
    FRESHET_UNROLL
    for (int i = 0; i < 4; ++i) sum.of[i / 2][i % 2].store(place(0, i));
    __syncthreads();
    for (int later = 1; leads && later < ways_; ++later) {
      FRESHET_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Pack4 terms = Pack4::load(place(later, i));
        for (int j = 0; j < 4; ++j) sum.of[i / 2][i % 2].of[j] += terms.of[j];
      }
    }
  }

  const int ways_, way_, column_;
};

}  // namespace freshet::cuda
