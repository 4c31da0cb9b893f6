// The products of uvw paths with W. A tile's rows are the components of receivers, its narrow columns the output's
// channels, and its wide columns the state's: 32 input channels of a few columns of h.
// The matrix has a row for each wide column. The generated source defines kUvwJobs.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/training_tiles.hpp"

namespace freshet::cuda {

class UvwBlock {
 public:
  FRESHET_INLINE UvwBlock(const Work<Real>& work, UvwLaunch launch)
      : work_(work),
        job_(kUvwJobs[launch.first_job + blockIdx.y]),
        shared_(shared_memory<SharedTiles, kSharedBytes>()),
        first_channel_(launch.first_channel),
        channels_(min(kTileSide, job_.output.channels - first_channel_)) {
    let_next_kernel_start();
    const int across = (work.hidden + kPanels - 1) / kPanels;
    first_hidden_ = blockIdx.x % across * kPanels;
    columns_ = min(kPanels, work.hidden - first_hidden_) * kWarp;
    first_row_ = blockIdx.x / across * launch.rows;
    end_row_ = channels_ > 0 ? min(first_row_ + launch.rows, work.count * job_.output.components) : 0;
    aligned_ = (kWeights | job_.weights.first_column | job_.weights.stride | job_.output.channels) % 4 == 0 &&
               is_aligned(work.w) && is_aligned(work.dw);
  }

  // state = g W^T
  FRESHET_INLINE void expand() {
    if (first_row_ >= end_row_) return;
    Fragment coming = load_g(rows_from(first_row_));
    const RowScales matrix_scales = load_matrix();
    wait_for_previous_kernel();
    for (int first = first_row_; first < end_row_; first += kTileSide) {
      const Rows rows = rows_from(first);
      const RowScales scales = row_scales(coming);
      const Factor g(coming, scales);
      coming = load_g(rows_from(first + kTileSide));
#pragma unroll 1
      for (int s = 0; s < kWideTiles; ++s) {
        Fragment state = first_channel_ > 0 ? load_state(rows, s) : Fragment{};
        add_product<Over::columns>(state, g, shared_.matrix(s), scales * matrix_scales);
        state.for_each([&](int half, int column, const Pack4& four) {
          if (s * kTileSide + column < rows.columns[half]) four.store(rows.states[half] + s * kTileSide + column);
        });
      }
    }
  }

  // output += state W, and dW += state^T g
  template <bool kSums>
  FRESHET_INLINE void collapse() {
    if (first_row_ >= end_row_) return;
    const RowScales matrix_scales = work_.output ? load_matrix() : RowScales{};
    wait_for_previous_kernel();
    Fragment total[kWideTiles];
    for (int first = first_row_; first < end_row_; first += kTileSide) {
      const Rows rows = rows_from(first);
      Fragment states[kWideTiles], output;
      RowMaxima largest;
      FRESHET_UNROLL
      for (int s = 0; s < kWideTiles; ++s) states[s] = load_state(rows, s);
      if constexpr (kSums) {
        const Fragment g = load_g(rows);
        const RowScales g_scales = row_scales(g);
        shared_.store_narrow(Factor(g, g_scales), g_scales);
      }
      for (const Fragment& state : states) largest.include(state);
      const RowScales scales = largest.by_row();
      FRESHET_UNROLL
      for (int s = 0; s < kWideTiles; ++s) {
        const Factor state(states[s], scales);
        if constexpr (kSums) state.store(shared_.wide(s));
        if (work_.output) add_product<Over::rows>(output, state, shared_.matrix(s), scales * matrix_scales);
      }
      output.for_each([&](int half, int channel, const Pack4& four) {
        if (work_.output && channel < rows.channels[half])
          four.add_atomically(work_.output + rows.outputs[half] + channel);
      });
      if constexpr (kSums) add_to_total(total, scales);
    }
    FRESHET_UNROLL
    for (int s = 0; kSums && s < kWideTiles; ++s) {
      for_each_weight(s, total[s], [&](Offset place, int count, bool aligned, const Pack4& four) {
        add_some(work_.dw + place, four, count, aligned);
      });
    }
  }

 private:
  static constexpr int kPanels = kWideTiles * kTileSide / kWarp;

  // A lane's two rows. Those past the end have no columns or channels.
  struct Rows {
    Real* states[2];
    Offset outputs[2];
    int columns[2], channels[2];
  };

  FRESHET_INLINE Rows rows_from(int first) const {
    Rows rows;
    for (int half = 0; half < 2; ++half) {
      const int row = first + kFragmentRows * warp_in_block() + Fragment::row(half);
      const Offset receiver = row / unsigned(job_.output.components);
      const int k = row - int(receiver) * job_.output.components;
      rows.states[half] = work_.state + first_hidden_ * kWarp +
                          (receiver * work_.state_columns + job_.first_column + k * job_.column_stride) * work_.hidden;
      rows.outputs[half] =
          (work_.first + receiver) * kOutputWidth + job_.output.packed_offset + k * job_.output.padded + first_channel_;
      rows.columns[half] = row < end_row_ ? columns_ : 0;
      rows.channels[half] = row < end_row_ ? channels_ : 0;
    }
    return rows;
  }

  FRESHET_INLINE Fragment load_state(const Rows& rows, int s) const {
    Fragment fragment;
    fragment.for_each([&](int half, int column, Pack4& four) {
      four = load_some(rows.states[half] + s * kTileSide + column, rows.columns[half] - s * kTileSide - column, true);
    });
    return fragment;
  }

  FRESHET_INLINE Fragment load_g(const Rows& rows) const {
    Fragment fragment;
    fragment.for_each([&](int half, int channel, Pack4& four) {
      four = load_some(work_.g + rows.outputs[half] + channel, rows.channels[half] - channel, true);
    });
    return fragment;
  }

  // Calls visit(place in W, how many of the four exist, aligned, four).
  template <class Visit>
  FRESHET_INLINE void for_each_weight(int s, Fragment& fragment, Visit visit) const {
    by_alignment(aligned_, [&](bool aligned) {
      fragment.for_each([&](int half, int channel, Pack4& four) {
        const int column = s * kTileSide + axis_row(half);
        const Offset place = Offset(first_hidden_ + column / kWarp) * kWeights + job_.weights.first_column +
                             column % kWarp * job_.weights.stride + first_channel_;
        visit(place + channel, column < columns_ && column % kWarp < job_.weights.valid ? channels_ - channel : 0,
              aligned, four);
      });
    });
  }

  FRESHET_INLINE RowScales load_matrix() {
    return shared_.load_matrix([&](int s, Fragment& fragment) {
      for_each_weight(s, fragment, [&](Offset place, int count, bool aligned, Pack4& four) {
        four = load_some(work_.w + place, count, aligned);
      });
    });
  }

  FRESHET_INLINE void add_to_total(Fragment (&total)[kWideTiles], RowScales scales) {
    const Real* weights = shared_.share(scales);
    FRESHET_UNROLL
    for (int s = 0; s < kWideTiles; ++s) {
      const Factor state = transposed(shared_.wide(s), weights, scales);
      add_product<Over::rows>(total[s], state, shared_.narrow(), scales);
    }
    __syncthreads();
  }

  const Work<Real>& work_;
  const UvwJob job_;
  SharedTiles& shared_;
  int first_channel_, channels_, first_hidden_, columns_, first_row_, end_row_;
  bool aligned_;
};

extern "C" __global__ void __launch_bounds__(kTileWarps* kWarp, 3)
    expand_state(const Work<Real> work, UvwLaunch launch) {
  UvwBlock(work, launch).expand();
}

extern "C" __global__ void __launch_bounds__(kTileWarps* kWarp, 3)
    collapse_state(const Work<Real> work, UvwLaunch launch) {
  UvwBlock(work, launch).collapse<false>();
}

extern "C" __global__ void __launch_bounds__(kTileWarps* kWarp, 2)
    collapse_and_sum(const Work<Real> work, UvwLaunch launch) {
  UvwBlock(work, launch).collapse<true>();
}

}  // namespace freshet::cuda
