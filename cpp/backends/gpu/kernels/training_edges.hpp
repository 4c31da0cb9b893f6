// The training convolution's work on edges. A block does one job for a range of them, and holds that job's columns
// of W. For each tile, a warp makes its edges' weights h W, sweeps the edges, and puts the weights' derivatives
// straight into dh and dW. So no weight leaves shared memory. Each warp has a stretch of the range to itself, so that
// a receiver's moments stay in its registers from tile to tile.
//
// With kMixed, the range is one receiver's edges, and W is its state, which the previous kernel may still be using
// when a block starts. The generated source defines kEdgeJobs.
#pragma once

#include "backends/gpu/kernels/overlap.hpp"
#include "backends/gpu/kernels/training_sweep.hpp"

namespace freshet::cuda {

// Whether dW, or the state, is summed over tiles in registers. Without that, more blocks fit a multiprocessor.
constexpr bool kSumsTiles = !(kMixed && kForward);

// A range's jobs start together, and so find its h in the cache. Only the `last` ranges go job by job, the slowest
// first, so that all multiprocessors finish at about the same time.
struct Assignment {
  int job, range;

  FRESHET_INLINE Assignment(int jobs, int last) {
    const int early = gridDim.x / jobs - last, late = int(blockIdx.x) - early * jobs;
    job = late < 0 ? blockIdx.x % jobs : late / last;
    range = late < 0 ? blockIdx.x / jobs : early + late % last;
  }
};

template <class... Groups>
class EdgeBlock {
 public:
  FRESHET_INLINE EdgeBlock(const Work<Real>& work, Jobs jobs, Assignment own)
      : work_(work),
        tile_(shared_memory<EdgeTile>()),
        job_(tile_.job),
        range_(own.range),
        weighs_(kHoldsMatrix && (!kMixed || work.reads_state)),
        sums_(kMixed ? work.writes_state : kPulls && work.dw),
        aligned_((work.hidden | work.hidden_stride) % 4 == 0 && is_aligned(work.h) && is_aligned(work.h_tangent) &&
                 is_aligned(work.dh)) {
    if (kMixed) let_next_kernel_start();
    const Offset* starts = work.order.starts;
    const int begin = kMixed ? int(starts[work.first + range_]) : 0;
    const int end = int(starts[kMixed ? work.first + range_ + 1 : work.order.receivers]);
    const int warps = kWarps * (kMixed ? 1 : gridDim.x / jobs.count), step = kMixed ? kEdgeMultiple : kWarpEdges;
    stretch_ = (end - begin + warps * step - 1) / (warps * step) * step;
    const int first = begin + (kMixed ? 0 : range_ * kWarps * stretch_);
    // The shuffle tells the compiler that all lanes agree.
    next_ = first + __shfl_sync(kAllLanes, warp_in_block(), 0) * stretch_;
    end_ = min(next_ + stretch_, end);
    stretch_ = min(stretch_, end - first);

    const EdgeJob& job = kEdgeJobs[jobs.first + own.job];
    group_ = job.group;
    squares_ = (job.columns + kSide - 1) / kSide;
    static_assert(sizeof job <= kWarps * kWarp * sizeof(int));
    if (threadIdx.x < sizeof job / sizeof(int))
      reinterpret_cast<int*>(&tile_.job)[threadIdx.x] = reinterpret_cast<const int*>(&job)[threadIdx.x];
    look_ahead();
    __syncthreads();
  }

  FRESHET_INLINE void run() {
    if (stretch_ <= 0) {
      if (kMixed) wait_for_previous_kernel();
      for (int s = 0; kMixed && sums_ && s < squares_; ++s) hand_over(s, {});
      return;
    }
    fetch_rows(ahead_.edge - 1, 0);
    if (kMixed && !kForward) wait_for_previous_kernel();
    if (weighs_) matrix_units_ = tile_.load_matrix([&](int s, Slab& slab) { load_matrix(s, slab); });
    Slab total[kSquares];
    for (; stretch_ > 0; stretch_ -= kWarpEdges) {
      advance();
      // The sweep is short of registers, so this comes after it if there is other work to hide the wait.
      if (!kHoldsNarrow) look_ahead();
      make_weights();
      __syncwarp();
      sweep<Groups...>();
      if (kHoldsNarrow) look_ahead();
      __syncwarp();
      const Units pull_units = kHoldsNarrow ? take_pulls() : Units{};
      const auto fetch_next = [&] { fetch_rows(run_.own.edge, kWarpEdges); };
      if (kMixed && kForward) wait_for_previous_kernel();
      sums_ ? add_to_total(total, pull_units, fetch_next) : fetch_next();
    }
    FRESHET_UNROLL
    for (int s = 0; kSumsTiles && sums_ && s < kSquares; ++s) hand_over(s, total[s]);
  }

 private:
  template <class Group, class... Later>
  FRESHET_INLINE void sweep() {
    if constexpr (sizeof...(Later) > 0) {
      if (group_ != sizeof...(Groups) - sizeof...(Later) - 1) return sweep<Later...>();
    }
    GroupSweep<Group>(work_, run_).run();
  }

  // Calls visit(place, how many of the four exist, aligned, stride, four) for a slab of W, or of the state.
  template <class Visit>
  FRESHET_INLINE void for_each_in_matrix(int s, Slab& slab, Visit visit) const {
    FRESHET_UNROLL
    for (int i = 0; i < kSide / kWarp; ++i) {
      const JobStrip strip = job_.strips[s * kSide / kWarp + i];
      const bool aligned = kMixed || (strip.stride == 1 && (kWeights | strip.first_column | strip.valid) % 4 == 0 &&
                                      is_aligned(work_.w) && is_aligned(work_.dw));
      const auto take = [&](bool aligned) {
        FRESHET_UNROLL
        for (int j = 0; j < 4; ++j) {
          const int h = axis_row(j % 2), column = j / 2 * 16 + 4 * (lane() % 4);
          const int count = h >= work_.hidden ? 0 : kMixed ? strip.valid : strip.valid - column;
          const Offset place =
              kMixed ? (Offset(range_) * work_.state_columns + strip.first_column) * work_.hidden + h * kWarp + column
                     : Offset(h) * kWeights + strip.first_column + column * strip.stride;
          visit(place, count, aligned, strip.stride, slab.of[j % 2][2 * i + j / 2]);
        }
      };
      by_alignment(aligned, take);
    }
  }

  FRESHET_INLINE void load_matrix(int s, Slab& slab) const {
    for_each_in_matrix(s, slab, [&](Offset place, int count, bool aligned, int stride, Four& four) {
      four = load_some((kMixed ? work_.state : work_.w) + place, count, aligned, stride);
    });
  }

  // The first part of a state replaces what was there.
  FRESHET_INLINE void hand_over(int s, Slab slab) const {
    for_each_in_matrix(s, slab, [&](Offset place, int count, bool aligned, int stride, const Four& four) {
      if (!kMixed || adds_to_state_)
        return add_some((kMixed ? work_.state : work_.dw) + place, four, count, aligned, stride);
      if (count > 0) four.store(work_.state + place);
    });
  }

  FRESHET_INLINE void look_ahead() {
    ahead_ = next_ + lane() < end_ ? work_.order.edges[next_ + lane()] : SortedEdge{0, 0, -1};
  }

  FRESHET_INLINE void advance() {
    // Padding borrows a real edge's nodes, so that it can spread no NaN to others.
    const int source = ahead_.edge > 0 ? lane() : lane() / kEdgeMultiple * kEdgeMultiple;
    run_.own = {ahead_.edge - 1, __shfl_sync(kAllLanes, ahead_.sender, source),
                __shfl_sync(kAllLanes, ahead_.receiver, source)};
    run_.count = max(0, min(end_ - next_, kWarpEdges));
    const unsigned lasts =
        __ballot_sync(kAllLanes, __shfl_down_sync(kAllLanes, run_.own.receiver, 1) != run_.own.receiver);
    run_.lasts = lasts & (1 << run_.count) - 1;
    next_ += kWarpEdges;
    // A new receiver's g is a long way off.
    const unsigned coming = lasts >> kWarpEdges - 1 & (1 << kWarpEdges) - 1;
    const int receiver = __shfl_sync(kAllLanes, run_.own.receiver, kWarpEdges - 1 + __ffs(coming));
    if (kPulls && !kMixed && coming && receiver >= 0 && work_.plain_g && lane() < job_.outputs) {
      prefetch(work_.plain_g + Offset(receiver) * kOutputWidth + job_.output_offsets[lane()]);
    }
  }

  // The edge of a lane's row in a slab, from lanes `first` on.
  FRESHET_INLINE static Offset edge_of(int half, int edges, int first) {
    return __shfl_sync(kAllLanes, edges, first + Slab::row(kTangent ? 0 : half));
  }

  FRESHET_INLINE void fetch_rows(int edges, int first) {
    const Real* rows[2];
    int counts[2];
    FRESHET_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Offset edge = edge_of(half, edges, first);
      const Real *h = kTangent && half ? work_.h_tangent : work_.h, *y = kTangent && half ? work_.y_tangent : work_.y;
      rows[half] = h + edge * work_.hidden_stride;
      counts[half] = (!kTangent || h) && edge >= 0 ? work_.hidden : 0;
      const int harmonics = (!kTangent || y) && edge >= 0 ? job_.harmonics - lane() % 4 : 0;
      y += edge * kHarmonicWidth + job_.first_harmonic + lane() % 4;
      FRESHET_UNROLL
      for (int i = 0; i < kHarmonicFours; ++i) y_[half][i] = 4 * i < harmonics ? __ldg(y + 4 * i) : 0;
    }
    by_alignment(aligned_, [&](bool aligned) {
      h_.for_each([&](int half, int column, Four& four) {
        four = load_some(rows[half] + column, counts[half] - column, aligned);
      });
    });
  }

  FRESHET_INLINE void make_weights() {
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kHarmonicFours; ++i)
      tile_.own_harmonics(Slab::row(i % 2))[i / 2].of[lane() % 4] = y_[i % 2][i / 2];
    const Units units = units_by_row(h_);
    const Factor h(h_, units);
    if (sums_) tile_.store_narrow(h, units);
#pragma unroll 1
    for (int s = 0; s < squares_; ++s) {
      Slab weights;
      if (weighs_) add_product<Over::rows>(weights, h, tile_.matrix(s), units * matrix_units_);
      tile_.wide(s).store(weights);
    }
  }

  // The weights' derivatives go into dh, and are left as factors for dW. Returns their units.
  FRESHET_INLINE Units take_pulls() {
    const bool reaches_h = kPulls && work_.dh;
    if (!sums_ && !reaches_h) return {};
    Largest largest;
#pragma unroll 1
    for (int s = 0; s < squares_; ++s) largest.include(tile_.wide(s).load());
    const Units units = largest.by_row();
    Slab dh;
#pragma unroll 1
    for (int s = 0; s < squares_; ++s) {
      const Factor pulls(tile_.wide(s).load(), units);
      __syncwarp();
      if (sums_) pulls.store(tile_.wide(s));
      if (reaches_h) add_product<Over::columns>(dh, pulls, tile_.matrix(s), units * matrix_units_);
    }
    const Offset edges[] = {edge_of(0, run_.own.edge, 0), kTangent ? -1 : edge_of(1, run_.own.edge, 0)};
    if (!reaches_h) return units;
    by_alignment(aligned_, [&](bool aligned) {
      dh.for_each([&](int half, int h, const Four& four) {
        add_some(work_.dh + edges[half] * work_.hidden_stride + h, four, edges[half] >= 0 ? work_.hidden - h : 0,
                 aligned);
      });
    });
    return units;
  }

  template <class Meanwhile>
  FRESHET_INLINE void add_to_total(Slab (&total)[kSquares], Units units, Meanwhile meanwhile) {
    const Factor h = transposed(tile_.narrow(), tile_.share(units), units);
    FRESHET_UNROLL
    for (int s = 0; s < kSquares; ++s) {
      if (s > 0 && s >= squares_) break;
      if (!kSumsTiles) total[s] = {};
      add_product<Over::rows>(total[s], h, tile_.wide(s), units, [&] {
        if (s == 0) meanwhile();
      });
      if (!kSumsTiles) hand_over(s, total[s]);
    }
    adds_to_state_ = !kSumsTiles;
    __syncthreads();
  }

  const Work<Real>& work_;
  EdgeTile& tile_;
  const EdgeJob& job_;
  int group_, range_, squares_, stretch_, next_, end_;
  bool weighs_, sums_, aligned_, adds_to_state_ = false;
  Units matrix_units_{};
  // The coming tile's, which are on their way during this one.
  SortedEdge ahead_;
  Slab h_;
  Real y_[2][kHarmonicFours];
  WarpRun run_;
};

}  // namespace freshet::cuda
