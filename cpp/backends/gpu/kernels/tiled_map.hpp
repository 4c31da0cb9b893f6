// Linear maps on tensor cores. The rows of a product are the components of atoms, which share a matrix.
//
// A block has kGroups groups of four warps, each with 64 rows, and kTiles tiles of columns. It takes 64 input channels
// at a time: a slice. The next slice's inputs are loaded into registers during this one's products, and the weights
// of the slice after that are copied to shared memory.
//
// Each row of each slice has its own scale, and slices are added in order. So a row's bits depend neither on the other
// rows nor on the block's shape.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/split_products.hpp"
#include "backends/gpu/kernels/map.hpp"

namespace freshet::cuda {

template <int kGroups, int kTiles>
class TiledMap {
 public:
  // A range's jobs start together, and so find its inputs in the cache.
  FRESHET_INLINE TiledMap(const Operands<Real>& operands, const MapTables& tables)
      : operands_(operands),
        job_(tables.jobs[blockIdx.x % tables.job_count]),
        run_(map_range(operands, tables, blockIdx.x / tables.job_count, kRows)),
        slices_(tables.sources + job_.first_source + job_.biases),
        slice_count_(job_.sources - job_.biases),
        tiles_((job_.columns + kTileSide - 1) / kTileSide) {}

  FRESHET_INLINE void run() {
    if (job_.part * kRows >= run_.count * job_.components) return;
    copy_weights(0, 0);
    copy_weights(1, 1);
    find_rows();
    follow_previous_kernel();
    Fragment inputs = load_inputs(0), sums[kTiles];
    start_sums(sums);
    await_copies();
    share_tiles();
#pragma unroll 1
    for (int s = 0, stage = 0; s < slice_count_; ++s, stage = (stage + 1) % kMapStages) {
      const WeightTile* weights = staged(stage);
      await_copies();
      fence_stores();
      inputs.for_each([&](int, int column, Pack4& four) {
        const Pack4 scales = Pack4::load(weights->row_scales + column);
        for (int i = 0; i < 4; ++i) four.of[i] *= scales.of[i];
      });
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
    for_each_output(sums, [](Real* output, int, const Pack4& four) { four.store(output); });
  }

 private:
  static_assert(kTileSide == kWeightTileSide && sizeof(WeightTile) % alignof(Tile) == 0);
  static constexpr int kRows = kGroups * kTileSide, kThreads = kGroups * kTileWarps * kWarp;

  FRESHET_INLINE static WeightTile* staged(int stage) {
    return &shared_memory<WeightTile, sizeof(WeightTile)>() + stage * kTiles;
  }

  FRESHET_INLINE const Real* weights_of(const MapSource& source) const {
    return operands_.weights + source.weights.shared + run_.species * source.weights.per_species;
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

  FRESHET_INLINE void find_rows() {
    FRESHET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const unsigned row = job_.part * kRows + kFragmentRows * warp_in_block() + Fragment::row(half);
      const int index = row / unsigned(job_.components);
      atoms_[half] = run_.first + index;
      components_[half] = index < run_.count ? int(row) - index * job_.components : -1;
    }
  }

  // Zeros past the last slice, row or channel.
  FRESHET_INLINE Fragment load_inputs(int s) const {
    Fragment inputs;
    if (s >= slice_count_) return inputs;
    const MapSource slice = slices_[s];
    inputs.for_each([&](int half, int column, Pack4& four) {
      const Real* row = operands_.inputs[0][atoms_[half]] + (slice.offset + components_[half] * slice.channels);
      if (components_[half] >= 0 && (column < kWarp || slice.depth > kWarp)) four = Pack4::load(row + column);
    });
    return inputs;
  }

  // Calls visit(address, column, four) for the outputs that exist.
  template <class Visit>
  FRESHET_INLINE void for_each_output(Fragment (&sums)[kTiles], Visit visit) const {
    FRESHET_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (components_[half] < 0) continue;
      const int own = 4 * (lane() % 4);
      Real* row = operands_.output[atoms_[half]] + (job_.offset + components_[half] * job_.channels + own);
      FRESHET_UNROLL
      for (int i = 0; i < kTiles * kTileSteps; ++i) {
        // Channels come in multiples of 32.
        if (i < 2 || i / 2 * kWarp < job_.columns)
          visit(row + 16 * i, 16 * i + own, sums[i / kTileSteps].of[half][i % kTileSteps]);
      }
    }
  }

  FRESHET_INLINE void start_sums(Fragment (&sums)[kTiles]) const {
    if (operands_.accumulate[0])
      for_each_output(sums, [](Real* output, int, Pack4& four) { four = Pack4::load(output); });
#pragma unroll 1
    for (int b = -job_.biases; b < 0; ++b) {
      const Real* bias = weights_of(slices_[b]);
      for_each_output(sums, [&](Real*, int column, Pack4& four) {
        const Pack4 terms = Pack4::load(bias + column);
        for (int i = 0; i < 4; ++i) four.of[i] += terms.of[i];
      });
    }
  }

  template <class Overlapped>
  FRESHET_INLINE static void add_tile(Fragment& sum, const Factor& factor, RowScales scales, const WeightTile& weights,
                                      Overlapped overlapped) {
    Fragment product;
    add_product<Over::rows>(product, factor, reinterpret_cast<const Tile&>(weights.parts),
                            scales * RowScales{1 / kWeightTileGain, 1 / kWeightTileGain}, overlapped);
    FRESHET_UNROLL
    for (int step = 0; step < kTileSteps; ++step) {
      const Pack4 columns = Pack4::load(weights.column_scales + 16 * step + 4 * (lane() % 4));
      FRESHET_UNROLL
      for (int i = 0; i < 8; ++i)
        sum.of[i / 4][step].of[i % 4] += columns.of[i % 4] * product.of[i / 4][step].of[i % 4];
    }
  }

  const Operands<Real>& operands_;
  const MapJob job_;
  const Run run_;
  const MapSource* slices_;  // the biases are before them
  const int slice_count_, tiles_;
  int atoms_[2], components_[2];  // of a lane's two rows; the component is -1 past the end
};

}  // namespace freshet::cuda
