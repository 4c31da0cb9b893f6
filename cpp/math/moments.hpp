// The convolution's work for one edge and one path.
//
// A receiver sums the moments m[a][b] = sum over edges of weight * feature[a] * harmonic[b], and applies the
// coupling tensor once at the end. So an edge's work depends on the path only through which moments are needed.
// V is a scalar on a GPU, and a vector of channels on a CPU.
#pragma once

#include "math/portable.hpp"

namespace freshet {

// Moment (a, b) is needed if bit a * Harmonics + b of High:Low is set.
template <int Features, int Harmonics, unsigned long long Low = ~0ull, unsigned long long High = ~0ull>
struct Moments {
  static constexpr int kFeatures = Features, kHarmonics = Harmonics, kSize = Features * Harmonics;

  FRESHET_INLINE static constexpr bool needed(int a, int b) {
    const int bit = a * Harmonics + b;
    return (bit < 64 ? Low : High) >> bit % 64 & 1;
  }

  template <class V, class T>
  FRESHET_INLINE static void add(V* moments, V weight, const V* feature, const T* harmonic) {
    FRESHET_UNROLL
    for (int a = 0; a < Features; ++a) {
      const V weighted = weight * feature[a];
      FRESHET_UNROLL
      for (int b = 0; b < Harmonics; ++b) {
        if (needed(a, b)) moments[a * Harmonics + b] += Harmonics == 1 ? weighted : weighted * harmonic[b];
      }
    }
  }

  // Adds to the adjoints of the feature and the harmonic, and returns that of the weight.
  template <class V, class T>
  FRESHET_INLINE static V pull_back(const V* adjoints, V weight, const V* feature, const T* harmonic,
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
        const V adjoint = adjoints[a * Harmonics + b];
        const V term = Harmonics == 1 ? adjoint : adjoint * harmonic[b];
        sum = started ? sum + term : term;
        started = true;
        if (Harmonics > 1) harmonic_adjoint[b] += weighted * adjoint;
      }
      feature_adjoint[a] += weight * sum;
      weight_adjoint = a == 0 ? feature[a] * sum : weight_adjoint + feature[a] * sum;
    }
    return weight_adjoint;
  }
};

}  // namespace freshet
