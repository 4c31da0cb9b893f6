// The training convolution's work on edges. A block does one job for a range of them, and holds that job's columns
// of W. For each tile, a warp makes its edges' weights h W, sweeps the edges, and puts the weights' derivatives
// straight into dh and dW. So no weight leaves shared memory. Each warp has a share of the range to itself, so that
// a receiver's moments stay in its registers from tile to tile.
//
// With kUvw, the range is one receiver's edges, and W is its state, which the previous kernel may still be using
// when a block starts (programmatic dependent launch). Without, that kernel may still be packing x and clearing the
// results. The generated source defines kEdgeJobs, and kEarlierCosts: the share of the work that comes before each.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/training_sweep.hpp"

namespace freshet::cuda {

// Whether dW, or the state, is summed over tiles in registers. Without that, more blocks fit a multiprocessor.
constexpr bool kSumsTiles = !(kUvw && kForward);

// A range's jobs start together, and so find its h in the cache. Only the `last` ranges go job by job, the slowest
// first, so that all multiprocessors finish at about the same time.
//
// With kOneWave, all blocks run at once, and each job has a share of them in proportion to its cost.
struct BlockTask {
  int job, range, ranges;

  FRESHET_INLINE BlockTask(int jobs, int last) {
    if (!kUvw && last == kOneWave) {
      share_by_cost(jobs);
      return;
    }
    ranges = gridDim.x / jobs;
    const int early = ranges - last, late = int(blockIdx.x) - early * jobs;
    job = late < 0 ? blockIdx.x % jobs : late / last;
    range = late < 0 ? blockIdx.x / jobs : early + late % last;
  }

  FRESHET_INLINE void share_by_cost(int jobs) {
    const auto first_block = [&](int j) { return j + int((gridDim.x - jobs) * kEarlierCosts[j] + 0.5f); };
    for (job = 0; first_block(job + 1) <= blockIdx.x;) ++job;
    range = blockIdx.x - first_block(job);
    ranges = first_block(job + 1) - first_block(job);
  }
};

template <class... Groups>
class EdgeBlock {
 public:
  FRESHET_INLINE EdgeBlock(const Work<Real>& work, Jobs jobs, BlockTask own)
      : work_(work),
        shared_(shared_memory<EdgeMemory, kSharedBytes>()),
        job_(shared_.job),
        range_(own.range),
        reads_matrix_(kHoldsMatrix && (!kUvw || work.reads_state)),
        sums_(kUvw ? work.writes_state : kAdjoints && work.dw),
        aligned_((work.hidden | work.hidden_stride) % 4 == 0 && is_aligned(work.h) && is_aligned(work.h_tangent) &&
                 is_aligned(work.dh)) {
    if (kUvw) let_next_kernel_start();
    const Offset* starts = work.order.starts;
    const int begin = kUvw ? int(starts[work.first + range_]) : 0;
    const int end = int(starts[kUvw ? work.first + range_ + 1 : work.order.receivers]);
    const int warps = kTeams * kTileWarps * (kUvw ? 1 : own.ranges);
    share_ = warp_share(end - begin, warps);
    run_.may_store = kStoresOutput && work.stores_output && !work.order.has_bad_edge();
    const int first = begin + (kUvw ? 0 : range_ * kTeams * kTileWarps * share_);
    // The shuffle tells the compiler that all lanes agree.
    const int warp = __shfl_sync(kAllLanes, warp_in_block(), 0);
    next_ = first + warp * share_;
    end_ = min(next_ + share_, end);
    is_idle_ = first >= end;
    // A team goes on for as long as its first warp.
    share_ = min(share_, end - first - (kTeams == 1 ? 0 : warp / kTileWarps * kTileWarps * share_));

    const EdgeJob& job = kEdgeJobs[jobs.first + own.job];
    group_ = job.group;
    tile_count_ = (job.columns + kTileSide - 1) / kTileSide;
    static_assert(sizeof job <= kTileWarps * kWarp * sizeof(int));
    if (threadIdx.x < sizeof job / sizeof(int))
      reinterpret_cast<int*>(&shared_.job)[threadIdx.x] = reinterpret_cast<const int*>(&job)[threadIdx.x];
    look_ahead();
    __syncthreads();
  }

  FRESHET_INLINE void run() {
    if (is_idle_) {
      wait_for_previous_kernel();
      for (int s = 0; kUvw && sums_ && s < tile_count_; ++s) write_total(s, {});
      return;
    }
    fetch_rows(ahead_.edge - 1, 0);
    if (kUvw && !kForward) wait_for_previous_kernel();
    if (reads_matrix_)
      matrix_scales_ = shared_.load_matrix([&](int s, Fragment& fragment) { load_matrix(s, fragment); });
    if (!kUvw) wait_for_previous_kernel();
    Fragment total[kWideTiles];
    if (kHoldsTotal) shared_.total().store({});
    for (; share_ > 0; share_ -= kWarpEdges) {
      advance();
      // The sweep is short of registers, so this comes after it if there is other work to hide the wait.
      if (!kHoldsNarrow) look_ahead();
      make_weights();
      __syncwarp();
      sweep<Groups...>();
      if (kHoldsNarrow) look_ahead();
      __syncwarp();
      const RowScales adjoint_scales = kHoldsNarrow ? propagate_adjoints() : RowScales{};
      const auto fetch_next = [&] { fetch_rows(run_.own.edge, kWarpEdges); };
      if (kUvw && kForward) wait_for_previous_kernel();
      sums_ ? add_to_total(total, adjoint_scales, fetch_next) : fetch_next();
    }
    if (kHoldsTotal) total[kWideTiles - 1] = shared_.total().load();
    FRESHET_UNROLL
    for (int s = 0; kSumsTiles && sums_ && s < kWideTiles; ++s) write_total(s, total[s]);
  }

 private:
  template <class Group, class... Later>
  FRESHET_INLINE void sweep() {
    if constexpr (sizeof...(Later) > 0) {
      if (group_ != sizeof...(Groups) - sizeof...(Later) - 1) return sweep<Later...>();
    }
    GroupSweep<Group>(work_, run_).run();
  }

  // Calls visit(place, how many of the four exist, aligned, stride, four) for a fragment of W, or of the state.
  template <class Visit>
  FRESHET_INLINE void for_each_in_matrix(int s, Fragment& fragment, Visit visit) const {
    FRESHET_UNROLL
    for (int i = 0; i < kTileSide / kWarp; ++i) {
      const Panel panel = job_.panels[s * kTileSide / kWarp + i];
      const bool aligned = kUvw || (panel.stride == 1 && (kWeights | panel.first_column | panel.valid) % 4 == 0 &&
                                    is_aligned(work_.w) && is_aligned(work_.dw));
      const auto take = [&](bool aligned) {
        FRESHET_UNROLL
        for (int j = 0; j < 4; ++j) {
          const int h = axis_row(j % 2), column = j / 2 * 16 + 4 * (lane() % 4);
          const int count = h >= work_.hidden ? 0 : kUvw ? panel.valid : panel.valid - column;
          const Offset place =
              kUvw ? (Offset(range_) * work_.state_columns + panel.first_column) * work_.hidden + h * kWarp + column
                   : Offset(h) * kWeights + panel.first_column + column * panel.stride;
          visit(place, count, aligned, panel.stride, fragment.of[j % 2][2 * i + j / 2]);
        }
      };
      by_alignment(aligned, take);
    }
  }

  FRESHET_INLINE void load_matrix(int s, Fragment& fragment) const {
    for_each_in_matrix(s, fragment, [&](Offset place, int count, bool aligned, int stride, Pack4& four) {
      four = load_some((kUvw ? work_.state : work_.w) + place, count, aligned, stride);
    });
  }

  // The first part of a state replaces what was there.
  FRESHET_INLINE void write_total(int s, Fragment fragment) const {
    for_each_in_matrix(s, fragment, [&](Offset place, int count, bool aligned, int stride, const Pack4& four) {
      if (!kUvw || adds_to_state_)
        return add_some((kUvw ? work_.state : work_.dw) + place, four, count, aligned, stride);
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
    // The next receiver's g is unlikely to be in the cache.
    const unsigned coming = lasts >> kWarpEdges - 1 & (1 << kWarpEdges) - 1;
    const int receiver = __shfl_sync(kAllLanes, run_.own.receiver, kWarpEdges - 1 + __ffs(coming));
    if (kAdjoints && !kUvw && coming && receiver >= 0 && work_.plain_g && lane() < job_.outputs) {
      prefetch(work_.plain_g + Offset(receiver) * kOutputWidth + job_.output_offsets[lane()]);
    }
  }

  // The edge of a lane's row in a fragment, from lanes `first` on.
  FRESHET_INLINE static Offset edge_of(int half, int edges, int first) {
    return __shfl_sync(kAllLanes, edges, first + Fragment::row(kTangent ? 0 : half));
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
      for (int i = 0; i < kHarmonicPacks; ++i) y_[half][i] = 4 * i < harmonics ? __ldg(y + 4 * i) : 0;
    }
    by_alignment(aligned_, [&](bool aligned) {
      h_.for_each([&](int half, int column, Pack4& four) {
        four = load_some(rows[half] + column, counts[half] - column, aligned);
      });
    });
  }

  FRESHET_INLINE void make_weights() {
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kHarmonicPacks; ++i)
      shared_.own_harmonics(Fragment::row(i % 2))[i / 2].of[lane() % 4] = y_[i % 2][i / 2];
    const RowScales scales = row_scales(h_);
    const Factor h(h_, scales);
    if (sums_) shared_.store_narrow(h, scales);
#pragma unroll 1
    for (int s = 0; s < tile_count_; ++s) {
      Fragment weights;
      if (reads_matrix_) add_product<Over::rows>(weights, h, shared_.matrix(s), scales * matrix_scales_);
      shared_.wide(s).store(weights);
    }
  }

  // The weights' derivatives go into dh, and are left as factors for dW. Returns their scales.
  FRESHET_INLINE RowScales propagate_adjoints() {
    const bool reaches_h = kAdjoints && work_.dh;
    if (!sums_ && !reaches_h) return {};
    RowMaxima largest;
#pragma unroll 1
    for (int s = 0; s < tile_count_; ++s) largest.include(shared_.wide(s).load());
    const RowScales scales = largest.by_row();
    Fragment dh;
#pragma unroll 1
    for (int s = 0; s < tile_count_; ++s) {
      const Factor adjoints(shared_.wide(s).load(), scales);
      __syncwarp();
      if (sums_) adjoints.store(shared_.wide(s));
      if (reaches_h) add_product<Over::columns>(dh, adjoints, shared_.matrix(s), scales * matrix_scales_);
    }
    const Offset edges[] = {edge_of(0, run_.own.edge, 0), kTangent ? -1 : edge_of(1, run_.own.edge, 0)};
    if (!reaches_h) return scales;
    by_alignment(aligned_, [&](bool aligned) {
      dh.for_each([&](int half, int h, const Pack4& four) {
        add_some(work_.dh + edges[half] * work_.hidden_stride + h, four, edges[half] >= 0 ? work_.hidden - h : 0,
                 aligned);
      });
    });
    return scales;
  }

  template <class Overlapped>
  FRESHET_INLINE void add_to_total(Fragment (&total)[kWideTiles], RowScales scales, Overlapped overlapped) {
    const Factor h = transposed(shared_.narrow(), shared_.share(scales), scales);
    FRESHET_UNROLL
    for (int s = 0; s < kWideTiles; ++s) {
      if (s > 0 && s >= tile_count_) break;
      const bool is_shared = kHoldsTotal && s == kWideTiles - 1;
      if (!kSumsTiles) total[s] = {};
      add_product<Over::rows>(total[s], h, shared_.wide(s), scales, [&] {
        if (s == 0 && !kHoldsTotal) overlapped();
        if (is_shared) total[s] = shared_.total().load();
      });
      if (is_shared) shared_.total().store(total[s]);
      if (!kSumsTiles) write_total(s, total[s]);
    }
    if (kHoldsTotal) overlapped();  // such a kernel has no registers for it earlier
    adds_to_state_ = !kSumsTiles;
    wait_for_team();
  }

  const Work<Real>& work_;
  EdgeMemory& shared_;
  const EdgeJob& job_;
  int group_, range_, tile_count_, share_, next_, end_;
  bool is_idle_, reads_matrix_, sums_, aligned_, adds_to_state_ = false;
  RowScales matrix_scales_{};
  // The next tile's edges, h and Y, which are prefetched during this one.
  SortedEdge ahead_;
  Fragment h_;
  Real y_[2][kHarmonicPacks];
  WarpRun run_;
};

}  // namespace freshet::cuda
