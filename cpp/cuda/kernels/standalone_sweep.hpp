// A warp's way through its edges of one tile, for one group of paths. Lanes take channels. It reads each edge's
// weights from the wide tile, and leaves their derivatives in their place.
//
// The generated source defines kMixed, kForward and kTangent, and Number, which is Dual<Real> with kTangent. Then an
// edge has two rows, for values and tangents. Derivatives go in the other way round, as OuterSum wants them.
#pragma once

#include "cuda/kernels/tile_products.hpp"
#include "math/dual.hpp"
#include "math/moments.hpp"

namespace freshet::cuda {

constexpr int kParts = kTangent ? 2 : 1, kWarpEdges = kRows / kParts / kWarps;
constexpr bool kSumsOutput = !kMixed && (kForward || kTangent), kPulls = !kForward, kWeighs = !(kMixed && kForward);
constexpr bool kLeavesDerivatives = kMixed || kPulls;

struct EdgeTiles : Tiles {
  Four harmonics[kRows][kHarmonicFours];
  int edges[kRows / kParts];  // -1 for none
};

// The warps' edges take turns in a tile, so that its unused rows are the last.
FRESHET_INLINE int slot_of(int own_edge) { return own_edge * kWarps + warp_in_block(); }

FRESHET_INLINE Real result_of(Real number) { return number; }
FRESHET_INLINE Real result_of(Dual<Real> number) { return number.tangent; }
FRESHET_INLINE Real value_of(Real number) { return number; }
FRESHET_INLINE Real value_of(Dual<Real> number) { return number.value; }

template <class N = Number>
FRESHET_INLINE N number(Real value, [[maybe_unused]] Real tangent) {
  if constexpr (kTangent) {
    return N(value, tangent);
  } else {
    return value;
  }
}

FRESHET_INLINE void prefetch([[maybe_unused]] const Real* address) {
#if __CUDA_ARCH__ >= 800
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
#endif
}

// A warp's edges in the tile, one in each lane, and what it carries on while a receiver's edges go on.
struct WarpRun {
  SortedEdge own;
  int count;
  unsigned lasts;  // the edges that end a receiver, or the run
  bool fresh = true;
  Real sums[kMostMoments] = {}, adjoints[kMostMoments] = {};
};

template <class Group>
class GroupSweep {
 public:
  FRESHET_INLINE GroupSweep(const Work<Real>& work, const EdgeJob& job, WarpRun& run)
      : work_(work), job_(job), run_(run), tiles_(shared_memory<EdgeTiles>()), channel_(job.channel + lane()) {}

  // Has what run() will read fetched while the weights are made.
  FRESHET_INLINE void announce() const {
    if (lane() >= run_.count) return;
    FRESHET_UNROLL
    for (int i = 0; i < kWidth * kFeatures; ++i) {
      const Offset place = input_place(run_.own.sender, i / kFeatures, i % kFeatures) - lane();
      prefetch(work_.x + place);
      if (kTangent && work_.x_tangent) prefetch(work_.x_tangent + place);
    }
    if (kMixed || !kPulls || !(lane() == 0 ? run_.fresh : run_.lasts >> lane() - 1 & 1)) return;
    FRESHET_UNROLL
    for (int i = 0; i < kWidth * Group::kOutputs; ++i) {
      prefetch(work_.g + output_place(run_.own.receiver, i / Group::kOutputs, i % Group::kOutputs) - lane());
    }
  }

  FRESHET_INLINE void run() {
    for_each_carried([&](int carried, int v, int m) {
      sums_[v][m] = number(run_.sums[carried], run_.sums[carried]);
      adjoints_[v][m] = run_.adjoints[carried];
    });
    if constexpr (kMixed) start(0);
    load_features(0);
    for (int e = 0; e < run_.count;) {
      const int receiver = __shfl_sync(kAllLanes, run_.own.receiver, e);
      if (!kMixed && run_.fresh) start(receiver);
      run_.fresh = run_.lasts >> e != 0;
      const int end = run_.fresh ? e + __ffs(run_.lasts >> e) : run_.count;
#pragma unroll kEdgeUnroll
      for (; e < end; ++e) take_edge(e);
      if (kSumsOutput && run_.fresh) finish(receiver);
    }
    for_each_carried([&](int carried, int v, int m) {
      if constexpr (kSumsOutput) run_.sums[carried] = result_of(sums_[v][m]);
      if constexpr (kPulls && !kMixed) run_.adjoints[carried] = adjoints_[v][m];
    });
  }

 private:
  static constexpr int kWidth = Group::kWidth, kFeatures = Group::kFeatures, kHarmonics = Group::kHarmonics;

  // All groups share the registers that are carried on, so only the moments that are needed get one.
  template <class Visit>
  FRESHET_INLINE static void for_each_carried(Visit visit) {
    if constexpr (!kMixed) {
      int carried = 0;
      Group::for_each_path([&](auto path) {
        using P = decltype(path);
        FRESHET_UNROLL
        for (int i = 0; i < kWidth * P::kSize; ++i) {
          const int m = i % P::kSize;
          if (P::needed(m / P::kHarmonics, m % P::kHarmonics)) visit(carried++, i / P::kSize, P::kFirstMoment + m);
        }
      });
    }
  }

  FRESHET_INLINE Offset input_place(int sender, int v, int a) const {
    return Offset(sender) * kInputWidth + channel_ + (Group::kInputOffset + a * Group::kChannels + v * kWarp);
  }

  FRESHET_INLINE Offset output_place(int receiver, int v, int o) const {
    return Offset(receiver) * kOutputWidth + channel_ + (Group::output_offset(o) + v * kWarp);
  }

  FRESHET_INLINE void start(int receiver) {
    FRESHET_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      Real g[Group::kOutputs];
      FRESHET_UNROLL
      for (int o = 0; o < Group::kOutputs; ++o)
        g[o] = kPulls && !kMixed && work_.g ? __ldg(work_.g + output_place(receiver, v, o)) : 1;
      Group::uncouple(g, adjoints_[v]);
      FRESHET_UNROLL
      for (int m = 0; m < Group::kMoments; ++m) sums_[v][m] = 0;
    }
  }

  FRESHET_INLINE void finish(int receiver) const {
    if (kTangent && !work_.output) return;
    FRESHET_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      Real moments[Group::kMoments], outputs[Group::kOutputs];
      FRESHET_UNROLL
      for (int m = 0; m < Group::kMoments; ++m) moments[m] = result_of(sums_[v][m]);
      Group::couple(moments, outputs);
      FRESHET_UNROLL
      for (int o = 0; o < Group::kOutputs; ++o) atomicAdd(work_.output + output_place(receiver, v, o), outputs[o]);
    }
  }

  // Lanes past the last edge hold sender 0, so reading one edge ahead is safe.
  FRESHET_INLINE void load_features(int e) {
    next_sender_ = __shfl_sync(kAllLanes, run_.own.sender, e % kWarp);
    FRESHET_UNROLL
    for (int i = 0; i < kWidth * kFeatures; ++i) {
      const Offset place = input_place(next_sender_, i / kFeatures, i % kFeatures);
      next_[i / kFeatures][i % kFeatures] =
          number(__ldg(work_.x + place), kTangent && work_.x_tangent ? __ldg(work_.x_tangent + place) : 0);
    }
  }

  FRESHET_INLINE void take_edge(int e) {
    const int row = slot_of(e) * kParts, sender = next_sender_;
    Number x[kWidth][kFeatures], dx[kWidth][kFeatures] = {}, y[(kHarmonics + 3) / 4 * 4], dy[kHarmonics] = {};
    FRESHET_UNROLL
    for (int i = 0; i < kWidth * kFeatures; ++i) x[i / kFeatures][i % kFeatures] = next_[i / kFeatures][i % kFeatures];
    load_features(e + 1);
    FRESHET_UNROLL
    for (int b = 0; b < kHarmonics; b += 4) {
      const Four values = tiles_.harmonics[row][b / 4], tangents = tiles_.harmonics[row + kParts - 1][b / 4];
      for (int i = 0; i < 4; ++i) y[b + i] = number(values.of[i], tangents.of[i]);
    }

    static_assert(kWarps % 4 == 0);
    Real* first = tiles_.wide[slot_of(0) * kParts] + e * Tiles::Wide::offset(kWarps * kParts) + lane();
    Real* second = first + (kTangent ? Tiles::Wide::offset(1) : 0);
    Number weights[Group::kPaths * kWidth];
    FRESHET_UNROLL
    for (int s = 0; s < Group::kPaths * kWidth; ++s)
      weights[s] = kWeighs ? number(first[s * kWarp], second[s * kWarp]) : Number(0);
    Group::for_each_path([&](auto path) {
      using P = decltype(path);
      FRESHET_UNROLL
      for (int v = 0; v < kWidth; ++v) {
        const int s = P::kIndex * kWidth + v;
        if constexpr (kSumsOutput) P::add(sums_[v] + P::kFirstMoment, weights[s], x[v], y + P::kFirstHarmonic);
        if constexpr (kLeavesDerivatives) {
          const Number pull = P::pull_back(adjoints_[v] + P::kFirstMoment, weights[s], x[v], y + P::kFirstHarmonic,
                                           dx[v], dy + P::kFirstHarmonic);
          first[s * kWarp] = result_of(pull);
          if constexpr (kTangent) second[s * kWarp] = value_of(pull);
        }
      }
    });

    if (kPulls && work_.dx) {
      FRESHET_UNROLL
      for (int i = 0; i < kWidth * kFeatures; ++i) {
        atomicAdd(work_.dx + input_place(sender, i / kFeatures, i % kFeatures),
                  result_of(dx[i / kFeatures][i % kFeatures]));
      }
    }
    if (kPulls && work_.dy) {
      Real shares[kHarmonics];
      FRESHET_UNROLL
      for (int b = 0; b < kHarmonics; ++b) shares[b] = result_of(dy[b]);
      const Real sum = warp_sums(shares);
      const int b = summed_index<kHarmonics>();
      const Offset edge = tiles_.edges[slot_of(e)];
      if (b >= 0) atomicAdd(work_.dy + edge * kHarmonicWidth + job_.first_harmonic + b, sum);
    }
  }

  const Work<Real>& work_;
  const EdgeJob& job_;
  WarpRun& run_;
  EdgeTiles& tiles_;
  int channel_, next_sender_;
  Number next_[kWidth][kFeatures], sums_[kWidth][Group::kMoments] = {};
  Real adjoints_[kWidth][Group::kMoments] = {};
};

}  // namespace freshet::cuda
