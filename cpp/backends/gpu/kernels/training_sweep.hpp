// A warp's loop over its edges of one tile, for one group of paths. Lanes take channels. It reads each edge's
// weights from the wide tiles, and leaves their derivatives in their place.
//
// The generated source defines kUvw, kForward and kTangent, and Number, which is Dual<Real> with kTangent. Then a
// fragment's second half has the tangents of its first. Derivatives swap the halves, as dW needs.
#pragma once

#include "backends/gpu/kernels/training_tiles.hpp"
#include "math/dual.hpp"
#include "math/moments.hpp"

namespace freshet::cuda {

constexpr int kWarpEdges = kTangent ? kFragmentRows / 2 : kFragmentRows;
constexpr bool kSumsOutput = !kUvw && (kForward || kTangent), kAdjoints = !kForward;
constexpr bool kStoresOutput = !kUvw && kForward;

struct EdgeMemory : SharedTiles {
  Pack4 harmonics[kTeams * kTileSide][kHarmonicPacks];
  EdgeJob job;
  Real outputs[kTeams * kTileWarps][kSumsOutput ? kWarp * kMostComponents : 1];

  FRESHET_INLINE Pack4* own_harmonics(int row) { return harmonics[kFragmentRows * warp_in_block() + row]; }
};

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

// What a warp carries from tile to tile. All groups share these registers.
struct WarpRun {
  SortedEdge own;  // the lanes have this tile's edges, and then the next one's
  int count;
  unsigned lasts;  // the edges that end a receiver, or the run
  bool started = false, may_store, has_finished = false;
  Real sums[kMostMoments] = {};
  Number features[kMostFeatures];  // of the coming edges
};

template <class Group>
class GroupSweep {
 public:
  FRESHET_INLINE GroupSweep(const Work<Real>& work, WarpRun& run)
      : work_(work),
        run_(run),
        shared_(shared_memory<EdgeMemory, kSharedBytes>()),
        input_(shared_.job.input + lane()),
        first_harmonic_(shared_.job.first_harmonic) {}

  FRESHET_INLINE void run() {
    for_each_sum([](Real carried, Number& sum) { sum = number(carried, carried); });
    if (!run_.started) load_features(0);
    run_.started = true;
    for (int e = 0; e < run_.count;) {
      const int receiver = __shfl_sync(kAllLanes, run_.own.receiver, e);
      if (kUvw || (kAdjoints && (!kTangent || work_.plain_g))) load_adjoints(receiver);
      const unsigned lasts = kUvw ? 0 : run_.lasts >> e;
      const int end = lasts ? e + __ffs(lasts) : run_.count;
#pragma unroll 1
      for (; e < end; e += kAtOnce) take_edges(e);
      if (!kSumsOutput || !lasts) continue;
      // Only the run's first and last receivers can have edges in another warp's.
      const bool is_last = kStoresOutput && __shfl_sync(kAllLanes, run_.own.receiver, end) < 0;
      finish(receiver, kStoresOutput && run_.may_store && run_.has_finished && !is_last);
      run_.has_finished = true;
    }
    for_each_sum([](Real& carried, Number sum) { carried = result_of(sum); });
  }

 private:
  static constexpr int kWidth = Group::kWidth, kFeatures = Group::kFeatures, kHarmonics = Group::kHarmonics;
  static constexpr int kAtOnce = Group::kAtOnce, kPanels = Group::kPaths * kWidth, kLoads = kWidth * kFeatures;

  template <class Visit>
  FRESHET_INLINE void for_each_sum(Visit visit) {
    if constexpr (kSumsOutput) {
      int carried = 0;
      Group::for_each_path([&](auto path) {
        using P = decltype(path);
        FRESHET_UNROLL
        for (int i = 0; i < kWidth * P::kSize; ++i) {
          const int m = i % P::kSize;
          if (P::needed(m / P::kHarmonics, m % P::kHarmonics))
            visit(run_.sums[carried++], sums_[i / P::kSize][P::kFirstMoment + m]);
        }
      });
    }
  }

  // In bytes, which takes one instruction.
  template <int Width, class T>
  FRESHET_INLINE static T* row(T* first, int index) {
    return reinterpret_cast<T*>(reinterpret_cast<Offset>(first) + Offset(index) * int(Width * sizeof(T)));
  }

  template <class T>
  FRESHET_INLINE T* input_row(T* array, int sender) const {
    return row<kInputWidth>(array + input_, sender);
  }

  template <class T>
  FRESHET_INLINE T* output_row(T* array, int receiver) const {
    return row<kOutputWidth>(array + shared_.job.output, receiver);
  }

  FRESHET_INLINE static constexpr int input_offset(int i) {
    return i % kFeatures * Group::kChannels + i / kFeatures * kWarp;
  }

  FRESHET_INLINE int channels_in(int v) const { return Group::kIsPadded ? shared_.job.panels[v].valid : kWarp; }

  // Lanes of padding repeat the last channel. Their features and weights are 0.
  FRESHET_INLINE void load_adjoints(int receiver) {
    const Real* first = output_row(work_.plain_g, receiver);
    FRESHET_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      const int channel = shared_.job.channel + v * kWarp + min(lane(), channels_in(v) - 1);
      Real g[Group::kOutputs];
      Group::for_each_output([&](auto output) {
        using O = decltype(output);
        FRESHET_UNROLL
        for (int k = 0; k < O::kComponents; ++k)
          g[O::kFirst + k] = kUvw ? 1 : __ldg(first + channel * O::kComponents + (O::kPlace + k));
      });
      Group::uncouple(g, adjoints_[v]);
    }
  }

  FRESHET_INLINE void finish(int receiver, bool stores) {
    Real* first = output_row(work_.plain_output, receiver) + lane();
    FRESHET_UNROLL
    for (int v = 0; v < kWidth; ++v) {
      Real moments[Group::kMoments], outputs[Group::kOutputs];
      FRESHET_UNROLL
      for (int m = 0; m < Group::kMoments; ++m) moments[m] = result_of(sums_[v][m]), sums_[v][m] = 0;
      Group::couple(moments, outputs);
      if (kTangent && !work_.plain_output) continue;
      const int channel = shared_.job.channel + v * kWarp;
      Group::for_each_output([&](auto output) {
        using O = decltype(output);
        add_components<O::kComponents>(first + channel * O::kComponents + O::kPlace, outputs + O::kFirst,
                                       channels_in(v), stores);
      });
    }
  }

  // A lane has one channel's. They pass through shared memory, so that lanes add to neighbouring entries.
  template <int kComponents>
  FRESHET_INLINE void add_components(Real* sums, const Real* components, int channels, bool stores) {
    Real* passing = shared_.outputs[warp_in_block()];
    if constexpr (kComponents > 1) {
      __syncwarp();
      FRESHET_UNROLL
      for (int k = 0; k < kComponents; ++k) passing[lane() * kComponents + k] = components[k];
      __syncwarp();
    }
    FRESHET_UNROLL
    for (int i = 0; i < kComponents * kWarp; i += kWarp) {
      if (Group::kIsPadded && i + lane() >= channels * kComponents) continue;
      const Real term = kComponents > 1 ? passing[i + lane()] : components[0];
      stores ? __stcs(sums + i, term) : add_to(sums + i, term);
    }
  }

  // Lanes past the last edge hold sender 0, so reading ahead is safe.
  FRESHET_INLINE void load_features(int first) {
    FRESHET_UNROLL
    for (int e = 0; e < kAtOnce; ++e) {
      const int sender = __shfl_sync(kAllLanes, run_.own.sender, first + e);
      const Real *x = input_row(work_.x, sender), *tangent = input_row(work_.x_tangent, sender);
      FRESHET_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        run_.features[e * kLoads + i] =
            number(__ldg(x + input_offset(i)), kTangent && work_.x_tangent ? __ldg(tangent + input_offset(i)) : 0);
      }
    }
  }

  FRESHET_INLINE void take_edges(int first) {
    static_assert(kEdgeMultiple % kAtOnce == 0);
    __builtin_assume(first >= 0 && first % kAtOnce == 0);
    Number x[kAtOnce * kLoads];
    FRESHET_UNROLL
    for (int i = 0; i < kAtOnce * kLoads; ++i) x[i] = run_.features[i];
    load_features(first + kAtOnce);
    // No branch comes before the end, so that one edge's shuffles overlap the next one's arithmetic.
    constexpr int kTogether = kAtOnce * kHarmonics <= kWarp ? kAtOnce : 1;
    Number dx[kAtOnce][kLoads] = {};
    Real shares[kTogether * kHarmonics], dy_sums[kAtOnce];
    int senders[kAtOnce], edges[kAtOnce];
    const int index = summed_index<kTogether * kHarmonics>();
    FRESHET_UNROLL
    for (int e = 0; e < kAtOnce; ++e) {
      Number dy[kHarmonics] = {};
      take_edge(first + e, x + e * kLoads, dx[e], dy);
      if constexpr (kAdjoints) {
        senders[e] = __shfl_sync(kAllLanes, run_.own.sender, first + e);
        FRESHET_UNROLL
        for (int b = 0; b < kHarmonics; ++b) shares[e % kTogether * kHarmonics + b] = result_of(dy[b]);
        if ((e + 1) % kTogether) continue;
        edges[e] =
            __shfl_sync(kAllLanes, run_.own.edge, first + e + 1 - kTogether + (kTogether > 1 ? index / kHarmonics : 0));
        dy_sums[e] = warp_sums(shares);
      }
    }
    if (kAdjoints && work_.dx) {
      FRESHET_UNROLL
      for (int i = 0; i < kAtOnce * kLoads; ++i) {
        add_to(input_row(work_.dx, senders[i / kLoads]) + input_offset(i % kLoads),
               result_of(dx[i / kLoads][i % kLoads]));
      }
    }
    FRESHET_UNROLL
    for (int e = kTogether - 1; kAdjoints && e < kAtOnce; e += kTogether) {
      if (work_.dy && (index | edges[e]) >= 0)
        add_to(row<kHarmonicWidth>(work_.dy + (first_harmonic_ + index % kHarmonics), edges[e]), dy_sums[e]);
    }
  }

  FRESHET_INLINE void take_edge(int e, const Number* x, Number* dx, Number* dy) {
    constexpr int kToTangent = kTangent ? kWarpEdges : 0;
    Number y[(kHarmonics + 3) / 4 * 4], weights[kPanels];
    FRESHET_UNROLL
    for (int b = 0; b < kHarmonics; b += 4) {
      const Pack4 values = shared_.own_harmonics(e)[b / 4], tangents = shared_.own_harmonics(e + kToTangent)[b / 4];
      for (int i = 0; i < 4; ++i) y[b + i] = number(values.of[i], tangents.of[i]);
    }
    const auto place = [first = shared_.wide(0).own(e, lane())](int s) {
      return first + s * kWarp / kTileSide * kTileSide * kTileSide + s * kWarp % kTileSide;
    };
    FRESHET_UNROLL
    for (int s = 0; s < kPanels; ++s)
      weights[s] = kHoldsMatrix ? number(*place(s), place(s)[kToTangent * kTileSide]) : Number(0);
    Group::for_each_path([&](auto path) {
      using P = decltype(path);
      FRESHET_UNROLL
      for (int v = 0; v < kWidth; ++v) {
        const int s = P::kIndex * kWidth + v;
        if constexpr (kSumsOutput)
          P::add(sums_[v] + P::kFirstMoment, weights[s], x + v * kFeatures, y + P::kFirstHarmonic);
        if constexpr (kHoldsNarrow) {
          const Number weight_adjoint = P::pull_back(adjoints_[v] + P::kFirstMoment, weights[s], x + v * kFeatures,
                                                     y + P::kFirstHarmonic, dx + v * kFeatures, dy + P::kFirstHarmonic);
          *place(s) = result_of(weight_adjoint);
          if constexpr (kTangent) place(s)[kToTangent * kTileSide] = value_of(weight_adjoint);
        }
      }
    });
  }

  const Work<Real>& work_;
  WarpRun& run_;
  EdgeMemory& shared_;
  const int input_, first_harmonic_;
  Number sums_[kWidth][Group::kMoments] = {};
  Real adjoints_[kWidth][Group::kMoments] = {};
};

}  // namespace freshet::cuda
