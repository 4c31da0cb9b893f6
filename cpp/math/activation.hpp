#pragma once

#include "math/portable.hpp"

namespace freshet {

enum class Activation { identity, silu, tanh, sigmoid, ssp, abs };

template <class T>
FRESHET_INLINE T logistic(T x) {
  return 1 / (1 + exponential(-x));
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
    case Activation::ssp: {
      const T softplus = x > 0 ? x + log_of_one_plus(exponential(-x)) : log_of_one_plus(exponential(x));
      return {softplus - T(0.69314718055994530942), logistic(x)};
    }
    case Activation::abs:
      return {x < 0 ? -x : x, T((x > 0) - (x < 0))};
    default:
      return {x, 1};
  }
}

}  // namespace freshet
