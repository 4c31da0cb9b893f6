#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"
#include "math/activation.hpp"

namespace freshet::cuda {

#define FRESHET_BY_CHANNEL(sign)                                     \
  template <int N>                                                   \
  FRESHET_INLINE Pack<N> operator sign(Pack<N> a, const Pack<N> b) { \
    FRESHET_UNROLL                                                   \
    for (int i = 0; i < N; ++i) a.of[i] = a.of[i] sign b.of[i];      \
    return a;                                                        \
  }                                                                  \
  template <int N>                                                   \
  FRESHET_INLINE Pack<N> operator sign(Real a, Pack<N> b) {          \
    FRESHET_UNROLL                                                   \
    for (int i = 0; i < N; ++i) b.of[i] = a sign b.of[i];            \
    return b;                                                        \
  }
FRESHET_BY_CHANNEL(+)
FRESHET_BY_CHANNEL(-)
FRESHET_BY_CHANNEL(*)
#undef FRESHET_BY_CHANNEL

template <int N>
FRESHET_INLINE void operator+=(Pack<N>& a, const Pack<N> b) {
  a = a + b;
}

// How a row operator's arithmetic goes through a row: each lane of a warp takes N neighbouring channels at a time.
// cpu/lanes.hpp is the counterpart.
// If there is no sum, kWarps warps that differ in blockIdx.y may share a row.
template <int N, int kWarps>
struct Lanes {
  using Values = Pack<N>;
  static constexpr int kStep = N * kWarp * kWarps;

  FRESHET_INLINE static int first() { return N * (blockIdx.y % kWarps * kWarp + lane()); }

  FRESHET_INLINE static Values read_only(const Real* address) { return Values::read_only(address); }

  // Over the whole warp, so every lane must call it.
  FRESHET_INLINE static Real sum(Values values) {
    static_assert(kWarps == 1);
    FRESHET_UNROLL
    for (int i = 1; i < N; ++i) values.of[0] += values.of[i];
    return warp_sum(values.of[0]);
  }

  FRESHET_INLINE static Sloped<Values> activate(Activation activation, Values x) {
    Sloped<Values> result;
    FRESHET_UNROLL
    for (int i = 0; i < N; ++i) {
      const Sloped<Real> one = freshet::activate(activation, x.of[i]);
      result.value.of[i] = one.value;
      result.slope.of[i] = one.slope;
    }
    return result;
  }

  // The row of a value that is one scalar, with its padding.
  FRESHET_INLINE static void write_scalar(Real* row, Real value, bool accumulate) {
    write(row[lane()], lane() == 0 ? value : 0, accumulate);
  }
};

}  // namespace freshet::cuda
