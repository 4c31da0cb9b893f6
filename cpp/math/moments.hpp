// The convolution's work for one edge and one path.
//
// A receiver sums the moments m[a][b] = sum over edges of weight * feature[a] * harmonic[b], and applies the
// coupling tensor once at the end. So an edge's work depends on the path only through which moments are needed.
// V is a scalar on a GPU, and a vector of channels on a CPU.
#pragma once

#include "math/portable.hpp"

namespace freshet {

// Other kinds of number may have a quicker way.
template <class A, class B, class V>
FRESHET_INLINE void add_term(V& sum, A a, B b) {
  sum += a * b;
}

// Moment (a, b) is needed if bit a * Harmonics + b of High:Low is set.
// With UnitScalar, the harmonic of degree 0 is known to be 1.
template <int Features, int Harmonics, unsigned long long Low = ~0ull, unsigned long long High = ~0ull,
          bool UnitScalar = true>
struct Moments {
  static constexpr int kFeatures = Features, kHarmonics = Harmonics, kSize = Features * Harmonics;
  static constexpr bool kUnit = UnitScalar && Harmonics == 1;

  FRESHET_INLINE static constexpr bool needed(int a, int b) {
    const int bit = a * Harmonics + b;
    return (bit < 64 ? Low : High) >> bit % 64 & 1;
  }

  FRESHET_INLINE static constexpr int needed_count() {
    int count = 0;
    for (int m = 0; m < kSize; ++m) count += needed(m / Harmonics, m % Harmonics);
    return count;
  }

  template <class V, class T>
  FRESHET_INLINE static void add(V* moments, V weight, const V* feature, const T* harmonic) {
    FRESHET_UNROLL
    for (int a = 0; a < Features; ++a) {
      const V weighted = weight * feature[a];
      FRESHET_UNROLL
      for (int b = 0; b < Harmonics; ++b) {
        if (needed(a, b) && kUnit) moments[a] += weighted;
        if (needed(a, b) && !kUnit) add_term(moments[a * Harmonics + b], weighted, harmonic[b]);
      }
    }
  }

  // Adds to the adjoints of the feature and the harmonic, and returns that of the weight.
  template <class A, class V, class T>
  FRESHET_INLINE static V pull_back(const A* adjoints, V weight, const V* feature, const T* harmonic,
                                    V* feature_adjoint, V* harmonic_adjoint) {
    V weight_adjoint{};
    FRESHET_UNROLL
    for (int a = 0; a < Features; ++a) {
      const V weighted = weight * feature[a];
      V sum{};
      bool started = false;
      FRESHET_UNROLL
      for (int b = 0; b < Harmonics; ++b) {
        if (!needed(a, b)) continue;
        const A adjoint = adjoints[a * Harmonics + b];
        const V term = kUnit ? V(adjoint) : adjoint * harmonic[b];
        sum = started ? sum + term : term;
        started = true;
        if (!kUnit) harmonic_adjoint[b] += weighted * adjoint;
      }
      add_term(feature_adjoint[a], weight, sum);
      if (a == 0) weight_adjoint = feature[a] * sum;
      if (a > 0) add_term(weight_adjoint, feature[a], sum);
    }
    return weight_adjoint;
  }
};

// One of a group's paths, as generated code names it.
template <int Index, int FirstHarmonic, int FirstMoment, class Needed>
struct Path : Needed {
  static constexpr int kIndex = Index, kFirstHarmonic = FirstHarmonic, kFirstMoment = FirstMoment;
};

}  // namespace freshet
