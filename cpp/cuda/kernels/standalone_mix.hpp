// The products of uvw paths with W. A tile's rows are the components of receivers, its narrow columns the output's
// channels from `first_channel` on, and its wide columns the state's: 32 input channels of a few columns of h.
// The generated source defines kMixJobs.
#pragma once

#include "cuda/kernels/tile_products.hpp"

namespace freshet::cuda {

class MixBlock {
 public:
  FRESHET_INLINE MixBlock(const Work<Real>& work, int first_channel)
      : work_(work),
        job_(kMixJobs[blockIdx.y]),
        tiles_(shared_memory<Tiles>()),
        first_channel_(first_channel),
        channels_(min(kHidden, job_.output.channels - first_channel)) {
    const int across = (work.hidden + kStrips - 1) / kStrips;
    first_hidden_ = blockIdx.x % across * kStrips;
    columns_ = min(kStrips, work.hidden - first_hidden_) * kWarp;
    first_receiver_ = blockIdx.x / across * kMixReceivers;
    rows_ = channels_ > 0 ? min(kMixReceivers, work.count - first_receiver_) * job_.output.components : 0;
    inverse_ = 1.0f / job_.output.components;
    aligned_ = (kWeights | job_.weights.first_column | job_.weights.stride | job_.output.channels) % 4 == 0 &&
               is_aligned(work.w) && is_aligned(work.dw);
  }

  // state = g W^T
  FRESHET_INLINE void expand() {
    if (rows_ > 0) load_matrix();
    for (int first = 0; first < rows_; first += kRows) {
      load_g(first);
      __syncthreads();
      widen(tiles_, min(kRows, rows_ - first), columns_, channels_, [&](int row, int column, Four four) {
        if (first + row >= rows_) return;
        Real* place = state(first + row) + column;
        const Four earlier = first_channel_ > 0 ? Four::load(place) : Four{};
        for (int i = 0; i < 4; ++i) four.of[i] += earlier.of[i];
        four.store(place);
      });
      __syncthreads();
    }
  }

  // output += state W, and dW += state^T g
  FRESHET_INLINE void collapse() {
    if (rows_ > 0 && work_.output) load_matrix();
    OuterSum sum(columns_, work_.dw ? channels_ : 0);
    for (int first = 0; first < rows_; first += kRows) {
      fill_tile(tiles_.wide, [&](int row, int column) {
        return first + row < rows_ && column < columns_ ? Four::load(state(first + row) + column) : Four{};
      });
      if (work_.dw) load_g(first);
      __syncthreads();
      const int rows = min(kRows, rows_ - first);
      narrow<1>(tiles_, work_.output ? rows : 0, columns_, channels_, [&](int row, int channel, const Four& four) {
        if (row < rows) four.add_atomically(work_.output + output_place(first + row) + channel);
      });
      sum.add(tiles_, rows);
      __syncthreads();
    }
    sum.for_each_part([&](const OuterSum::Part& part, int first_channel, int first_column) {
      const int channel = first_channel + part.row(0);
      FRESHET_UNROLL
      for (int i = 0; i < 8; ++i) {
        const int column = first_column + part.column(i / 4) + i % 4;
        Four four;
        for (int r = 0; r < 4; ++r) four.of[r] = part.of[r][i / 4].of[i % 4];
        add_some(work_.dw + weight_place(column) + channel, four, valid_channels(column) - channel, aligned_);
      }
    });
  }

 private:
  static constexpr int kStrips = kColumns / kWarp;

  FRESHET_INLINE int receiver_of(int row) const { return int((row + 0.5f) * inverse_); }

  FRESHET_INLINE Real* state(int row) const {
    const int receiver = receiver_of(row), k = row - receiver * job_.output.components;
    const Offset column =
        Offset(first_receiver_ + receiver) * kStateColumns + job_.first_column + k * job_.column_stride;
    return work_.state + column * work_.hidden + first_hidden_ * kWarp;
  }

  FRESHET_INLINE Offset output_place(int row) const {
    const int receiver = receiver_of(row), k = row - receiver * job_.output.components;
    return Offset(work_.first + first_receiver_ + receiver) * kOutputWidth + job_.output.packed_offset +
           k * job_.output.padded + first_channel_;
  }

  FRESHET_INLINE Offset weight_place(int column) const {
    return Offset(first_hidden_ + column / kWarp) * kWeights + job_.weights.first_column +
           column % kWarp * job_.weights.stride + first_channel_;
  }

  FRESHET_INLINE int valid_channels(int column) const {
    return column < columns_ && column % kWarp < job_.weights.valid ? channels_ : 0;
  }

  FRESHET_INLINE void load_matrix() {
    copy_fours<kColumns, kHidden, kWarps * kWarp>(
        threadIdx.x,
        [&](int column, int channel) {
          return load_some(work_.w + weight_place(column) + channel, valid_channels(column) - channel, aligned_);
        },
        [&](int column, int channel, const Four& four) {
          for (int i = 0; i < 4; ++i) tiles_.matrix[channel + i][column] = four.of[i];
        });
  }

  FRESHET_INLINE void load_g(int first) {
    fill_tile(tiles_.narrow, [&](int row, int channel) {
      return first + row < rows_ && channel < channels_ ? Four::load(work_.g + output_place(first + row) + channel)
                                                        : Four{};
    });
  }

  const Work<Real>& work_;
  const MixJob job_;
  Tiles& tiles_;
  int first_channel_, channels_, first_hidden_, columns_, first_receiver_, rows_;
  float inverse_;
  bool aligned_;
};

extern "C" __global__ void __launch_bounds__(kWarps* kWarp, kBlocks)
    expand_state(const Work<Real> work, int first_channel) {
  MixBlock(work, first_channel).expand();
}

extern "C" __global__ void __launch_bounds__(kWarps* kWarp, kBlocks)
    collapse_state(const Work<Real> work, int first_channel) {
  MixBlock(work, first_channel).collapse();
}

}  // namespace freshet::cuda
