// The convolution with splines. A warp owns one receiver, one group of paths and one slice of channels, and keeps that
// group's moments in registers. Its lanes first prepare one edge each, and then go through those edges together.
//
// A generated Group gives its sizes, for_each_path(), and the coupling tensors as couple() and uncouple().
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"
#include "math/harmonics.hpp"
#include "math/moments.hpp"

namespace freshet::cuda {

// Backward, the harmonics are replaced by their adjoints, with that of the length in place of Y_0.
template <int L, bool Backward>
struct alignas(16) PreparedEdge {
  static constexpr int kHarmonics = (L + 1) * (L + 1);
  int row, sender;
  Real spline[Backward ? 2 * kSplineOrder : kSplineOrder], harmonics[kHarmonics];
};

// An odd multiple of 16 bytes, so that the lanes' records fall into different banks.
template <int L, bool Backward>
union EdgeSlot {
  PreparedEdge<L, Backward> edge;
  char size[sizeof(PreparedEdge<L, Backward>) | 16];
};

template <class Group, bool Backward>
class Sweep {
 public:
  using Slot = EdgeSlot<Group::kSlotDegree, Backward>;
  using Prepared = PreparedEdge<Group::kSlotDegree, Backward>;

  FRESHET_INLINE Sweep(const Operands<Real>& operands, int receiver, int slice, Slot* slots)
      : operands_(operands), receiver_(receiver), channel_((slice * kWarp + lane()) * kWidth), slots_(slots) {}

  FRESHET_INLINE void run() {
    Real moments[kWidth][Group::kMoments] = {};
    Real outputs[kWidth][Group::kOutputs];
    if constexpr (Backward) {
      const Real* row = operands_.output_adjoint[receiver_] + channel_;
      FRESHET_UNROLL
      for (int o = 0; o < Group::kOutputs; ++o) {
        const Channels adjoint = Channels::load(row + Group::output_offset(o));
        for (int v = 0; v < kWidth; ++v) outputs[v][o] = adjoint.of[v];
      }
      FRESHET_UNROLL
      for (int v = 0; v < kWidth; ++v) Group::uncouple(outputs[v], moments[v]);
    }

    const Offset start = operands_.edges.starts[receiver_];
    const int count = operands_.edges.counts[receiver_];
    for (int first = 0; first < count; first += kWarp) {
      const int batch = min(count - first, kWarp);
      if (lane() < batch) prepare(start + first + lane());
      __syncwarp();
#pragma unroll 1
      for (int e = 0; e < batch; ++e) take_edge(slots_[e].edge, moments);
      __syncwarp();
      if (Backward && lane() < batch) finish(start + first + lane());
    }

    if constexpr (!Backward) {
      FRESHET_UNROLL
      for (int v = 0; v < kWidth; ++v) Group::couple(moments[v], outputs[v]);
      Real* row = operands_.output[receiver_] + channel_;
      FRESHET_UNROLL
      for (int o = 0; o < Group::kOutputs; ++o) {
        Channels output;
        for (int v = 0; v < kWidth; ++v) output.of[v] = outputs[v][o];
        output.store(row + Group::output_offset(o));
      }
    }
  }

 private:
  static constexpr int kWidth = Group::kWidth, kFeatures = Group::kFeatures, kDegree = Group::kEdgeDegree;
  static constexpr int kHarmonics = (kDegree + 1) * (kDegree + 1), kColumns = Group::kPaths * Group::kChannels;
  // The harmonics below the group's lowest degree have no adjoints.
  static constexpr int kSkipped = Group::kLowestDegree > 1 ? Group::kLowestDegree * Group::kLowestDegree - 1 : 0;
  using Channels = Pack<kWidth>;

  FRESHET_INLINE static Harmonics<kDegree, Real> harmonics_of(const Edge<Real>& edge) {
    return {edge.direction[0], edge.direction[1], edge.direction[2]};
  }

  FRESHET_INLINE void prepare(Offset e) const {
    const Edge<Real> edge = operands_.edges.vectors[e];
    const int sender = operands_.edges.senders[e], species = operands_.species[sender];
    const SplinePoint<Real> point = operands_.locate(receiver_, e, species, edge.length);
    Prepared prepared{point.row, Group::kEmbedded ? species : sender, {}, {}};
    FRESHET_UNROLL
    for (int k = 0; k < kSplineOrder; ++k) {
      prepared.spline[k] = point.value[k];
      if constexpr (Backward) prepared.spline[kSplineOrder + k] = point.slope[k];
    }
    harmonics_of(edge).evaluate(prepared.harmonics);
    slots_[lane()].edge = prepared;
  }

  FRESHET_INLINE void take_edge(Prepared& slot, Real (&moments)[kWidth][Group::kMoments]) const {
    const Prepared edge = slot;
    const Real* table = operands_.table.coefficients + Offset(operands_.table.rows) * Group::kFirstColumn + channel_ +
                        Offset(edge.row) * kColumns;
    const Real* input = (Group::kEmbedded ? operands_.weights : operands_.inputs[0].data) + Group::kInputOffset +
                        channel_ + Offset(edge.sender) * Group::kInputWidth;
    Real features[kWidth][kFeatures], feature_adjoints[kWidth][kFeatures] = {}, adjoints[kHarmonics] = {};
    FRESHET_UNROLL
    for (int a = 0; a < kFeatures; ++a) {
      const Channels feature = Channels::load(input + a * Group::kChannels);
      for (int v = 0; v < kWidth; ++v) features[v][a] = feature.of[v];
    }

    Group::for_each_path([&](auto path) {
      using P = decltype(path);
      Real rows[kWidth][kSplineOrder];
      FRESHET_UNROLL
      for (int k = 0; k < kSplineOrder; ++k) {
        const Channels row = Channels::load(table + k * kColumns + P::kIndex * Group::kChannels);
        for (int v = 0; v < kWidth; ++v) rows[v][k] = row.of[v];
      }
      const Real* harmonics = edge.harmonics + P::kFirstHarmonic;
      FRESHET_UNROLL
      for (int v = 0; v < kWidth; ++v) {
        const Real weight = blend(edge.spline, rows[v]);
        Real* own = moments[v] + P::kFirstMoment;
        if constexpr (Backward) {
          const Real slope = blend(edge.spline + kSplineOrder, rows[v]);
          adjoints[0] += slope * P::pull_back(own, weight, features[v], harmonics, feature_adjoints[v],
                                              adjoints + P::kFirstHarmonic);
        } else {
          P::add(own, weight, features[v], harmonics);
        }
      }
    });

    if constexpr (Backward) {
      if constexpr (!Group::kEmbedded) scatter(edge.sender, feature_adjoints);
      constexpr int kSums = kHarmonics - kSkipped;
      Real wanted[kSums];
      FRESHET_UNROLL
      for (int b = 0; b < kSums; ++b) wanted[b] = adjoints[b == 0 ? 0 : b + kSkipped];
      const Real sum = warp_sums(wanted);
      const int index = summed_index<kSums>();
      __syncwarp();
      if (index >= 0) slot.harmonics[index] = sum;
    }
  }

  FRESHET_INLINE void scatter(int sender, const Real (&adjoints)[kWidth][kFeatures]) const {
    Real* row = operands_.input_adjoints[0].data + Group::kInputOffset + channel_ + Offset(sender) * Group::kInputWidth;
    FRESHET_UNROLL
    for (int a = 0; a < kFeatures; ++a) {
      Channels adjoint;
      for (int v = 0; v < kWidth; ++v) adjoint.of[v] = adjoints[v][a];
      if constexpr (kDeterministic) {
        double* sums = operands_.exact_input_adjoint[sender] + Group::kInputOffset + channel_ + a * Group::kChannels;
        for (int v = 0; v < kWidth; ++v) add_exactly(sums + v, Group::kInputWidth, adjoint.of[v]);
      } else {
        adjoint.add_atomically(row + a * Group::kChannels);
      }
    }
  }

  FRESHET_INLINE void finish(Offset e) const {
    const Prepared sums = slots_[lane()].edge;
    Real adjoints[kHarmonics] = {};
    FRESHET_UNROLL
    for (int b = 1 + kSkipped; b < kHarmonics; ++b) adjoints[b] = sums.harmonics[b - kSkipped];
    Pack<4> adjoint;
    harmonics_of(Edge<Real>(operands_.edges.vectors[e])).pull_back(adjoints, adjoint.of);
    adjoint.of[3] = sums.harmonics[0];
    adjoint.add_atomically(reinterpret_cast<Real*>(operands_.edges.adjoints + e));
  }

  const Operands<Real>& operands_;
  int receiver_, channel_;
  Slot* slots_;
};

template <class Group>
constexpr int slices_of = Group::kChannels / (kWarp * Group::kWidth);

// blockIdx.y counts through the groups' slices. As it varies slowest, a multiprocessor stays on one part of the table.
template <bool Backward, class Group, class... Later>
FRESHET_INLINE void sweep_groups(const Operands<Real>& operands, int receiver, int slice,
                                 EdgeSlot<Group::kSlotDegree, Backward>* slots) {
  constexpr int kSlices = slices_of<Group>;
  if constexpr (sizeof...(Later) > 0) {
    if (slice >= kSlices) return sweep_groups<Backward, Later...>(operands, receiver, slice - kSlices, slots);
  }
  Sweep<Group, Backward>(operands, receiver, slice, slots).run();
}

template <bool Backward, class First, class... Later>
FRESHET_INLINE void sweep_splines(const Operands<Real>& operands, int receiver) {
  __shared__ EdgeSlot<First::kSlotDegree, Backward> slots[kBlockWarps][kWarp];
  // Slices add to the same edges' adjoints. To fix their order, one warp takes them all.
  constexpr int kInTurn = kDeterministic && Backward ? (slices_of<First> + ... + slices_of<Later>) : 1;
#pragma unroll 1
  for (int turn = 0; turn < kInTurn; ++turn) {
    sweep_groups<Backward, First, Later...>(operands, receiver, blockIdx.y + turn, slots[warp_in_block()]);
  }
}

}  // namespace freshet::cuda
