// The moments of math/frame_moments.hpp. A warp holds one receiver's for a slice of one block's channels, N in each
// lane, and goes through the edges. Those take too many registers to be loaded early, so they come by shared memory.
#pragma once

#include "backends/gpu/kernels/blocks/memory.hpp"
#include "backends/gpu/kernels/blocks/quick_lanes.hpp"
#include "math/frame_moments.hpp"

namespace freshet::cuda {

// What a warp reads for an edge.
template <int L>
struct alignas(16) StagedEdge {
  static constexpr int kFrames = (wigner_offset(L + 1) + 3) / 4 * 4, kInFlight = sizeof(Real) == 4 ? 4 : 2;
  Real frames[kFrames], channels[MomentBlock::kMostEntriesPerLane * kWarp];

  FRESHET_INLINE static StagedEdge* of_warp() {
    __shared__ StagedEdge all[kBlockWarps][kInFlight];
    return all[warp_in_block()];
  }
};

template <int L, int N>
class MomentSlice {
 public:
  FRESHET_INLINE MomentSlice(const Operands<Real>& operands, int receiver, MomentBlock block, int slice)
      : operands_(operands),
        receiver_(receiver),
        block_(block),
        first_channel_(slice * kChannels),
        moments_(operands, block, first_channel_ + N * lane()) {}

  FRESHET_INLINE void forward() {
    sweep(
        operands_.rows_of(receiver_), [] {},
        [&](int, const Given& given, const Real* frames) { moments_.add_edge(given, frames); });
    moments_.store(receiver_);
  }

  // The block's warps share out the edges. adjoint_row(row) is where the adjoint of the gate's input goes.
  template <class AdjointRow>
  FRESHET_INLINE void backward(AdjointRow adjoint_row) {
    const Span all = operands_.rows_of(receiver_);
    const int count = all.end - all.begin, share = warp_in_block();
    Edge<Real>* adjoints = operands_.edges.adjoints + (operands_.edges.starts[receiver_] - all.begin);
    sweep(
        {all.begin + count * share / kBlockWarps, all.begin + count * (share + 1) / kBlockWarps},
        [&] { moments_.load_adjoints(receiver_); },
        [&](int row, const Given& given, const Real* frames) {
          FrameAdjoint<Pack<N>> adjoint;
          moments_.pull_edge(given, frames, adjoint, adjoint_row(row));
          add_over_lanes(adjoints[row], adjoint, frames + wigner_offset(1));
        });
  }

 private:
  using Moments = FrameMoments<L, QuickLanes<N>, Real>;
  using Given = typename Moments::Given;
  using Staged = StagedEdge<L>;
  static constexpr int kChannels = N * kWarp, kInCopy = 16 / sizeof(Real);

  template <class Begin, class Visit>
  FRESHET_INLINE void sweep(Span rows, Begin begin, Visit visit) const {
    constexpr int kAhead = Staged::kInFlight - 1;
    Staged* staged = Staged::of_warp();
    const auto ask_for = [&](int row) {
      if (row < rows.end) stage(row, staged[unsigned(row) % Staged::kInFlight]);
      commit_copies();
    };
    __syncwarp();
    for (int ahead = 0; ahead < kAhead; ++ahead) ask_for(rows.begin + ahead);
    begin();
#pragma unroll 1
    for (int row = rows.begin; row < rows.end; ++row) {
      await_copies<kAhead - 1>();
      __syncwarp();
      ask_for(row + kAhead);
      const Staged& edge = staged[unsigned(row) % Staged::kInFlight];
      const Real* own = edge.channels + N * lane();
      visit(row, moments_.load_edge(own, own + kChannels, kChannels), edge.frames);
    }
  }

  // The gate's channels come first, and then those of each order.
  FRESHET_INLINE void stage(int row, Staged& edge) const {
    copy_entries(edge.frames, Staged::kFrames, [&](int i) { return operands_.inputs[1][row] + i; });
    copy_entries(edge.channels, block_.entries() * kChannels, [&](unsigned i) {
      const int part = i / kChannels, offset = part == 0 ? block_.gate : block_.source + (part - 1) * block_.channels;
      return operands_.inputs[0][row] + (offset + first_channel_ + i % kChannels);
    });
  }

  template <class Source>
  FRESHET_INLINE static void copy_entries(Real* to, int count, Source source) {
    FRESHET_UNROLL
    for (int first = 0; first < count; first += kInCopy * kWarp) {
      const int i = first + kInCopy * lane();
      if (first + kInCopy * kWarp <= count || i < count) copy_async(to + i, source(i));
    }
  }

  // If deterministic, one warp does all slices of an edge, so these sums have a fixed order.
  FRESHET_INLINE static void add_over_lanes(Edge<Real>& sum, FrameAdjoint<Pack<N>> adjoint, const Real* axes) {
    Real x = adjoint.x.of[0], z = adjoint.z.of[0], length = adjoint.length.of[0];
    FRESHET_UNROLL
    for (int i = 1; i < N; ++i) x += adjoint.x.of[i], z += adjoint.z.of[i], length += adjoint.length.of[i];
    const Real parts[] = {x * axes[0] + z * axes[6], x * axes[1] + z * axes[7], x * axes[2] + z * axes[8], length};
    const Real total = warp_sums(parts);
    if (const int i = summed_index<4>(); i >= 0) add_to(i < 3 ? sum.direction + i : &sum.length, total);
  }

  const Operands<Real>& operands_;
  const int receiver_;
  const MomentBlock block_;
  const int first_channel_;
  Moments moments_;
};

// A receiver's slices start together, so that its rows are read and written in one go. Forward, each warp of a block
// has another receiver. Backward, they have the same.
template <bool Backward, int kSlices>
struct MomentGrid {
  FRESHET_INLINE static unsigned block() { return blockIdx.y * gridDim.x + blockIdx.x; }
  FRESHET_INLINE static int slice() { return block() % kSlices; }

  FRESHET_INLINE static int receiver(const Operands<Real>& operands) {
    const int index = Backward ? block() / kSlices : block() / kSlices * kBlockWarps + warp_in_block();
    return index < operands.count ? operands.first + index : -1;
  }

  // This block's slices are those from `first_slice` on.
  template <int L, int N, class AdjointRow>
  FRESHET_INLINE static void run(const Operands<Real>& operands, int receiver, MomentBlock block, int first_slice,
                                 AdjointRow adjoint_row) {
    const int slices = block.channels / (N * kWarp), own = slice() - first_slice;
    if constexpr (Backward && kDeterministic) {
#pragma unroll 1
      for (int each = 0; each < slices && slice() == 0; ++each)
        MomentSlice<L, N>(operands, receiver, block, each).backward(adjoint_row);
    } else if (own >= 0 && own < slices) {
      MomentSlice<L, N> moments(operands, receiver, block, own);
      if constexpr (Backward) {
        moments.backward(adjoint_row);
      } else {
        moments.forward();
      }
    }
  }
};

}  // namespace freshet::cuda
