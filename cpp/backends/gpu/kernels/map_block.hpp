// What the linear maps on tensor cores share: a block's job, and a warp's 16 rows of its inputs and outputs.
// The rows of a product are the components of atoms, which share a matrix. A slice is 64 input channels.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/split_products.hpp"
#include "backends/gpu/kernels/map.hpp"

namespace freshet::cuda {

// The scale of each row of the weights moves to its input channel.
FRESHET_INLINE void scale_channels(Fragment& inputs, const float* row_scales) {
  inputs.for_each([&](int, int column, Pack4& four) {
    const Pack4 scales = Pack4::load(row_scales + column);
    for (int i = 0; i < 4; ++i) four.of[i] *= scales.of[i];
  });
}

FRESHET_INLINE RowScales without_gain(RowScales scales) {
  return scales * RowScales{1 / kWeightTileGain, 1 / kWeightTileGain};
}

template <int kColumns>
FRESHET_INLINE void add_columns(Fragment& sum, const Fragment& product, const float* column_scales) {
  FRESHET_UNROLL
  for (int step = 0; step < kColumns / 16; ++step) {
    const Pack4 columns = Pack4::load(column_scales + 16 * step + 4 * (lane() % 4));
    FRESHET_UNROLL
    for (int i = 0; i < 8; ++i) sum.of[i / 4][step].of[i % 4] += columns.of[i % 4] * product.of[i / 4][step].of[i % 4];
  }
}

class MapBlock {
 protected:
  static_assert(kTileSide == kWeightTileSide);

  // A range's jobs start together, and so find its inputs in the cache.
  FRESHET_INLINE MapBlock(const Operands<Real>& operands, const MapTables& tables, int rows)
      : operands_(operands),
        job_(tables.jobs[blockIdx.x % tables.job_count]),
        run_(map_range(operands, tables, blockIdx.x / tables.job_count, rows)),
        slices_(tables.sources + job_.first_source + job_.biases),
        slice_count_(job_.sources - job_.biases) {}

  FRESHET_INLINE bool has_row(int row) const { return row < run_.count * job_.components; }

  FRESHET_INLINE const Real* weights_of(const MapSource& source) const {
    return operands_.weights + source.weights.shared + run_.species * source.weights.per_species;
  }

  FRESHET_INLINE void find_rows(int first) {
    FRESHET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const unsigned row = first + Fragment::row(half);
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

  // Calls visit(address, column, four) for the outputs that exist among kColumns of the job's, from `first` on.
  template <int kColumns, class Visit>
  FRESHET_INLINE void for_each_output(Fragment* sums, int first, Visit visit) const {
    FRESHET_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (components_[half] < 0) continue;
      const int own = first + 4 * (lane() % 4);
      Real* row = operands_.output[atoms_[half]] + (job_.offset + components_[half] * job_.channels + own);
      FRESHET_UNROLL
      for (int i = 0; i < kColumns / 16; ++i) {
        // Channels come in multiples of 32.
        if (i < 2 || first + i / 2 * kWarp < job_.columns)
          visit(row + 16 * i, 16 * i + own, sums[i / kTileSteps].of[half][i % kTileSteps]);
      }
    }
  }

  template <int kColumns>
  FRESHET_INLINE void start_sums(Fragment* sums, int first) const {
    if (operands_.accumulate[0])
      for_each_output<kColumns>(sums, first, [](Real* output, int, Pack4& four) { four = Pack4::load(output); });
#pragma unroll 1
    for (int b = -job_.biases; b < 0; ++b) {
      const Real* bias = weights_of(slices_[b]);
      for_each_output<kColumns>(sums, first, [&](Real*, int column, Pack4& four) {
        const Pack4 terms = Pack4::load(bias + column);
        for (int i = 0; i < 4; ++i) four.of[i] += terms.of[i];
      });
    }
  }

  template <int kColumns>
  FRESHET_INLINE void store_sums(Fragment* sums, int first) const {
    for_each_output<kColumns>(sums, first, [](Real* output, int, const Pack4& four) { four.store(output); });
  }

  const Operands<Real>& operands_;
  const MapJob job_;
  const Run run_;
  const MapSource* slices_;  // the biases are before them
  const int slice_count_;
  int atoms_[2], components_[2];  // of a lane's two rows; the component is -1 past the end
};

}  // namespace freshet::cuda
