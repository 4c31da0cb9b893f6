#pragma once

#include "backends/gpu/kernels/blocks/lanes.hpp"

namespace freshet::cuda {

// For kernels whose time goes into their activations. In float32, the logistic function comes straight from the
// hardware's exponential and reciprocal, and is within about 2e-7.
template <int N>
struct QuickLanes : Lanes<N, 1> {
  FRESHET_INLINE static Sloped<Pack<N>> activate(Activation activation, Pack<N> x) {
    if (sizeof(Real) > 4 || (activation != Activation::silu && activation != Activation::sigmoid))
      return Lanes<N, 1>::activate(activation, x);
    Sloped<Pack<N>> result;
    FRESHET_UNROLL
    for (int i = 0; i < N; ++i) {
      float power, s;
      asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(float(x.of[i]) * -1.44269504f));
      asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(s) : "f"(1 + power));
      const bool silu = activation == Activation::silu;
      result.value.of[i] = silu ? x.of[i] * s : s;
      result.slope.of[i] = (silu ? s : 0) + result.value.of[i] * (1 - s);
    }
    return result;
  }
};

}  // namespace freshet::cuda
