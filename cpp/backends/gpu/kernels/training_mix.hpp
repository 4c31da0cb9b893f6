// The products of uvw paths with W. A tile's rows are the components of receivers, its narrow columns the output's
// channels, and its wide columns the state's: 32 input channels of a few columns of h.
// The matrix has a row for each wide column. The generated source defines kMixJobs.
#pragma once

#include "backends/gpu/kernels/overlap.hpp"
#include "backends/gpu/kernels/squares.hpp"

namespace freshet::cuda {

class MixBlock {
 public:
  FRESHET_INLINE MixBlock(const Work<Real>& work, MixLaunch launch)
      : work_(work),
        job_(kMixJobs[launch.first_job + blockIdx.y]),
        tile_(shared_memory<Squares>()),
        first_channel_(launch.first_channel),
        channels_(min(kSide, job_.output.channels - first_channel_)) {
    let_next_kernel_start();
    const int across = (work.hidden + kStrips - 1) / kStrips;
    first_hidden_ = blockIdx.x % across * kStrips;
    columns_ = min(kStrips, work.hidden - first_hidden_) * kWarp;
    first_row_ = blockIdx.x / across * launch.rows;
    end_row_ = channels_ > 0 ? min(first_row_ + launch.rows, work.count * job_.output.components) : 0;
    aligned_ = (kWeights | job_.weights.first_column | job_.weights.stride | job_.output.channels) % 4 == 0 &&
               is_aligned(work.w) && is_aligned(work.dw);
  }

  // state = g W^T
  FRESHET_INLINE void expand() {
    if (first_row_ >= end_row_) return;
    Slab coming = load_g(rows_from(first_row_));
    const Units matrix_units = load_matrix();
    wait_for_previous_kernel();
    for (int first = first_row_; first < end_row_; first += kSide) {
      const Rows rows = rows_from(first);
      const Units units = units_by_row(coming);
      const Factor g(coming, units);
      coming = load_g(rows_from(first + kSide));
#pragma unroll 1
      for (int s = 0; s < kSquares; ++s) {
        Slab state = first_channel_ > 0 ? load_state(rows, s) : Slab{};
        add_product<Over::columns>(state, g, tile_.matrix(s), units * matrix_units);
        state.for_each([&](int half, int column, const Four& four) {
          if (s * kSide + column < rows.columns[half]) four.store(rows.states[half] + s * kSide + column);
        });
      }
    }
  }

  // output += state W, and dW += state^T g
  template <bool kSums>
  FRESHET_INLINE void collapse() {
    if (first_row_ >= end_row_) return;
    const Units matrix_units = work_.output ? load_matrix() : Units{};
    wait_for_previous_kernel();
    Slab total[kSquares];
    for (int first = first_row_; first < end_row_; first += kSide) {
      const Rows rows = rows_from(first);
      Slab states[kSquares], output;
      Largest largest;
      FRESHET_UNROLL
      for (int s = 0; s < kSquares; ++s) states[s] = load_state(rows, s);
      if constexpr (kSums) {
        const Slab g = load_g(rows);
        const Units g_units = units_by_row(g);
        tile_.store_narrow(Factor(g, g_units), g_units);
      }
      for (const Slab& state : states) largest.include(state);
      const Units units = largest.by_row();
      FRESHET_UNROLL
      for (int s = 0; s < kSquares; ++s) {
        const Factor state(states[s], units);
        if constexpr (kSums) state.store(tile_.wide(s));
        if (work_.output) add_product<Over::rows>(output, state, tile_.matrix(s), units * matrix_units);
      }
      output.for_each([&](int half, int channel, const Four& four) {
        if (work_.output && channel < rows.channels[half])
          four.add_atomically(work_.output + rows.outputs[half] + channel);
      });
      if constexpr (kSums) add_to_total(total, units);
    }
    FRESHET_UNROLL
    for (int s = 0; kSums && s < kSquares; ++s) {
      for_each_weight(s, total[s], [&](Offset place, int count, bool aligned, const Four& four) {
        add_some(work_.dw + place, four, count, aligned);
      });
    }
  }

 private:
  static constexpr int kStrips = kSquares * kSide / kWarp;

  // A lane's two. Those past the end have no columns or channels.
  struct Rows {
    Real* states[2];
    Offset outputs[2];
    int columns[2], channels[2];
  };

  FRESHET_INLINE Rows rows_from(int first) const {
    Rows rows;
    for (int half = 0; half < 2; ++half) {
      const int row = first + kSlabRows * warp_in_block() + Slab::row(half);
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

  FRESHET_INLINE Slab load_state(const Rows& rows, int s) const {
    Slab slab;
    slab.for_each([&](int half, int column, Four& four) {
      four = load_some(rows.states[half] + s * kSide + column, rows.columns[half] - s * kSide - column, true);
    });
    return slab;
  }

  FRESHET_INLINE Slab load_g(const Rows& rows) const {
    Slab slab;
    slab.for_each([&](int half, int channel, Four& four) {
      four = load_some(work_.g + rows.outputs[half] + channel, rows.channels[half] - channel, true);
    });
    return slab;
  }

  // Calls visit(place in W, how many of the four exist, aligned, four).
  template <class Visit>
  FRESHET_INLINE void for_each_weight(int s, Slab& slab, Visit visit) const {
    by_alignment(aligned_, [&](bool aligned) {
      slab.for_each([&](int half, int channel, Four& four) {
        const int column = s * kSide + axis_row(half);
        const Offset place = Offset(first_hidden_ + column / kWarp) * kWeights + job_.weights.first_column +
                             column % kWarp * job_.weights.stride + first_channel_;
        visit(place + channel, column < columns_ && column % kWarp < job_.weights.valid ? channels_ - channel : 0,
              aligned, four);
      });
    });
  }

  FRESHET_INLINE Units load_matrix() {
    return tile_.load_matrix([&](int s, Slab& slab) {
      for_each_weight(s, slab, [&](Offset place, int count, bool aligned, Four& four) {
        four = load_some(work_.w + place, count, aligned);
      });
    });
  }

  FRESHET_INLINE void add_to_total(Slab (&total)[kSquares], Units units) {
    const Real* weights = tile_.share(units);
    FRESHET_UNROLL
    for (int s = 0; s < kSquares; ++s) {
      const Factor state = transposed(tile_.wide(s), weights, units);
      add_product<Over::rows>(total[s], state, tile_.narrow(), units);
    }
    __syncthreads();
  }

  const Work<Real>& work_;
  const MixJob job_;
  Squares& tile_;
  int first_channel_, channels_, first_hidden_, columns_, first_row_, end_row_;
  bool aligned_;
};

extern "C" __global__ void __launch_bounds__(kWarps* kWarp, 3) expand_state(const Work<Real> work, MixLaunch launch) {
  MixBlock(work, launch).expand();
}

extern "C" __global__ void __launch_bounds__(kWarps* kWarp, 3) collapse_state(const Work<Real> work, MixLaunch launch) {
  MixBlock(work, launch).collapse<false>();
}

extern "C" __global__ void __launch_bounds__(kWarps* kWarp, 2)
    collapse_and_sum(const Work<Real> work, MixLaunch launch) {
  MixBlock(work, launch).collapse<true>();
}

}  // namespace freshet::cuda
