#pragma once

#include "math/portable.hpp"

namespace freshet {

enum class Activation { identity, silu, tanh, sigmoid, ssp, abs, gelu, mish };

template <class T>
FRESHET_INLINE T logistic(T x) {
  return 1 / (1 + exponential(-x));
}

template <class T>
FRESHET_INLINE T softplus(T x) {
  return x > 0 ? x + log_of_one_plus(exponential(-x)) : log_of_one_plus(exponential(x));
}

template <class T>
FRESHET_INLINE Sloped<T> activate(Activation activation, T x) {
  switch (activation) {
    case Activation::silu: {
      const T s = logistic(x);
      return {x * s, s * (1 + x * (1 - s))};
    }
    case Activation::tanh: {
      const T t = hyperbolic_tangent(x);
      return {t, 1 - t * t};
    }
    case Activation::sigmoid: {
      const T s = logistic(x);
      return {s, s * (1 - s)};
    }
    case Activation::ssp:
      return {softplus(x) - T(0.69314718055994530942), logistic(x)};
    case Activation::gelu: {
      const T below = complementary_error(-x * T(0.70710678118654752440)) / 2;
      return {x * below, below + x * T(0.39894228040143267794) * exponential(-x * x / 2)};
    }
    case Activation::mish: {
      const T t = hyperbolic_tangent(softplus(x));
      return {x * t, t + x * (1 - t * t) * logistic(x)};
    }
    case Activation::abs:
      return {x < 0 ? -x : x, T((x > 0) - (x < 0))};
    default:
      return {x, 1};
  }
}

}  // namespace freshet
