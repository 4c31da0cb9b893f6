// The standalone convolution's work on edges. A block does one job for a range of them, and holds that job's columns
// of W. For each tile, tensor cores make the weights h W, the warps sweep their edges, and the weights' derivatives go
// straight into dh and dW. So no weight leaves shared memory. Each warp has a stretch of the range to itself, so that
// a receiver's moments stay in its registers from tile to tile.
//
// With kMixed, the range is one receiver's edges, and W is its state. The generated source defines kEdgeJobs.
#pragma once

#include "cuda/kernels/standalone_sweep.hpp"

namespace freshet::cuda {

template <class... Groups>
class EdgeBlock {
 public:
  FRESHET_INLINE EdgeBlock(const Work<Real>& work, int range)
      : work_(work),
        job_(kEdgeJobs[blockIdx.x % kEdgeJobCount]),
        tiles_(shared_memory<EdgeTiles>()),
        part_(blockIdx.x / kEdgeJobCount),
        aligned_((work.hidden | work.hidden_stride) % 4 == 0 && is_aligned(work.h) && is_aligned(work.h_tangent) &&
                 is_aligned(work.dh)) {
    const Offset* starts = work.order.starts;
    const int begin = kMixed ? int(starts[work.first + part_]) : part_ * range;
    const int end =
        kMixed ? int(starts[work.first + part_ + 1]) : min(begin + range, int(starts[work.order.receivers]));
    stretch_ = (end - begin + kWarps - 1) / kWarps;
    next_ = begin + warp_in_block() * stretch_;
    end_ = min(next_ + stretch_, end);
  }

  FRESHET_INLINE void run() {
    const bool weighs = kWeighs && (!kMixed || work_.reads_state),
               sums = kMixed ? work_.writes_state : kPulls && work_.dw;
    OuterSum sum(job_.columns, sums ? work_.hidden : 0);
    look_ahead();
    if (weighs && stretch_ > 0) load_matrix();
    for (int left = stretch_; left > 0; left -= kWarpEdges) {
      const int slots = min(left, kWarpEdges) * kWarps;
      load_edges();
      with_group<Groups...>([](auto sweep) { sweep.announce(); });
      if (weighs) {
        __syncthreads();
        widen(tiles_, slots * kParts, job_.columns, work_.hidden,
              [&](int row, int column, const Four& four) { four.store(tiles_.wide[row] + column); });
        __syncthreads();
      } else {
        clear_unused_rows(slots);
      }
      with_group<Groups...>([](auto sweep) { sweep.run(); });
      if constexpr (kLeavesDerivatives) {
        __syncthreads();
        if (kPulls && work_.dh) add_to_dh(slots);
        sum.add(tiles_, slots * kParts);
        __syncthreads();
      }
    }
    if constexpr (kLeavesDerivatives) hand_over(sum);
  }

 private:
  template <class Group, class... Later, class Visit>
  FRESHET_INLINE void with_group(Visit visit) {
    if constexpr (sizeof...(Later) > 0) {
      if (job_.group != sizeof...(Groups) - sizeof...(Later) - 1) return with_group<Later...>(visit);
    }
    visit(GroupSweep<Group>(work_, job_, run_));
  }

  FRESHET_INLINE Real* state(int h, int column) const {
    const Offset first = Offset(part_) * kStateColumns + job_.strips[column / kWarp].first_column;
    return work_.state + first * work_.hidden + h * kWarp + column % kWarp;
  }

  FRESHET_INLINE void load_matrix() {
    fill_tile(tiles_.matrix, [&](int h, int column) {
      Four four{};
      if (h >= work_.hidden || column >= job_.columns) return four;
      if constexpr (kMixed) return Four::load(state(h, column));
      const JobStrip strip = job_.strips[column / kWarp];
      const Real* first = work_.w + Offset(h) * kWeights + strip.first_column + column % kWarp * strip.stride;
      for (int i = 0; i < 4; ++i) four.of[i] = column % kWarp + i < strip.valid ? __ldg(first + i * strip.stride) : 0;
      return four;
    });
  }

  FRESHET_INLINE void hand_over(OuterSum& sum) const {
    sum.for_each_part([&](const OuterSum::Part& part, int first_h, int first_column) {
      const JobStrip strip = job_.strips[first_column / kWarp];
      const bool aligned =
          strip.stride == 1 && (kWeights | strip.first_column | strip.valid) % 4 == 0 && is_aligned(work_.dw);
      part.for_each([&](int row, int column, const Four& four) {
        const int h = first_h + row;
        if (h >= work_.hidden) return;
        if constexpr (kMixed) return four.store(state(h, first_column) + column);
        add_some(work_.dw + Offset(h) * kWeights + strip.first_column + column * strip.stride, four,
                 strip.valid - column, aligned, strip.stride);
      });
    });
  }

  // The next tile's indices are on their way during this one.
  FRESHET_INLINE void look_ahead() {
    const int index = next_ + lane();
    ahead_ = lane() <= kWarpEdges && index < end_ ? work_.order.edges[index] : SortedEdge{-1, 0, -1};
  }

  FRESHET_INLINE void load_edges() {
    static_assert(kWarpEdges < kWarp);
    run_.own = ahead_;
    run_.count = max(0, min(end_ - next_, kWarpEdges));
    const int following = __shfl_sync(kAllLanes, ahead_.receiver, (lane() + 1) % kWarp);
    run_.lasts = __ballot_sync(kAllLanes, lane() < run_.count && following != ahead_.receiver);
    next_ += kWarpEdges;
    look_ahead();
    if (lane() < kWarpEdges) tiles_.edges[slot_of(lane())] = run_.own.edge;

    const auto edge_of = [&](int row) { return Offset(__shfl_sync(kAllLanes, run_.own.edge, row / kParts)); };
    const auto tile_row = [&](int row) { return slot_of(row / kParts) * kParts + row % kParts; };
    constexpr int kOwnRows = kWarpEdges * kParts,
                  kAcross = kHarmonicFours <= 2   ? 8
                            : kHarmonicFours <= 4 ? 16
                                                  : 32,
                  kDown = kWarp / kAcross;
    Real harmonics[kOwnRows / kDown];
    FRESHET_UNROLL
    for (int i = 0; i < kOwnRows / kDown; ++i) {
      const int row = i * kDown + lane() / kAcross, b = lane() % kAcross;
      const Real* y = row % kParts ? work_.y_tangent : work_.y;
      const Offset edge = edge_of(row);
      harmonics[i] =
          y && edge >= 0 && b < job_.harmonics ? __ldg(y + edge * kHarmonicWidth + job_.first_harmonic + b) : 0;
    }
    copy_fours<kOwnRows, kHidden, kWarp>(
        lane(),
        [&](int row, int column) {
          const Real* h = row % kParts ? work_.h_tangent : work_.h;
          const Offset edge = edge_of(row);
          return load_some(h + edge * work_.hidden_stride + column, h && edge >= 0 ? work_.hidden - column : 0,
                           aligned_);
        },
        [&](int row, int column, const Four& four) { four.store(tiles_.narrow[tile_row(row)] + column); });
    __syncwarp();
    FRESHET_UNROLL
    for (int i = 0; i < kOwnRows / kDown; ++i) {
      const int b = lane() % kAcross;
      if (b < 4 * kHarmonicFours)
        tiles_.harmonics[tile_row(i * kDown + lane() / kAcross)][b / 4].of[b % 4] = harmonics[i];
    }
    __syncwarp();
  }

  FRESHET_INLINE void clear_unused_rows(int slots) {
    for (int slot = slot_of(run_.count); slot * kParts < (slots * kParts + 15) / 16 * 16; slot += kWarps) {
      for (int part = 0; part < kParts && 4 * lane() < kColumns; ++part)
        Four{}.store(tiles_.wide[slot * kParts + part] + 4 * lane());
    }
  }

  FRESHET_INLINE void add_to_dh(int slots) const {
    narrow<kParts>(tiles_, slots, job_.columns, work_.hidden, [&](int slot, int h, const Four& four) {
      const Offset edge = tiles_.edges[slot];
      add_some(work_.dh + edge * work_.hidden_stride + h, four, edge >= 0 ? work_.hidden - h : 0, aligned_);
    });
  }

  const Work<Real>& work_;
  const EdgeJob& job_;
  EdgeTiles& tiles_;
  int part_, stretch_, next_, end_;
  bool aligned_;
  SortedEdge ahead_;
  WarpRun run_;
};

}  // namespace freshet::cuda
