#pragma once

#include "backends/cpu/vector.hpp"

namespace freshet::cpu::FRESHET_ISA {

template <class T>
FRESHET_INLINE Sloped<Vector<T>> sigmoid_of_lanes(Vector<T> x) {
  const Vector<T> bounded = x > 80 ? T(80) : x < -80 ? T(-80) : x, s = 1 / (1 + exponentials<T>(-bounded));
  return {s, s * (1 - s)};
}

template <class T>
FRESHET_INLINE Sloped<Vector<T>> silu_of_lanes(Vector<T> x) {
  const Vector<T> s = sigmoid_of_lanes<T>(x).value;
  return {x * s, s * (1 + x * (1 - s))};
}

template <class T>
Sloped<Vector<T>> activate_lanes(Activation activation, Vector<T> x) {
  Sloped<Vector<T>> result{};
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    const Sloped<T> one = activate(activation, x[lane]);
    result.value[lane] = one.value;
    result.slope[lane] = one.slope;
  }
  return result;
}

// How a row operator's arithmetic goes through a row: a vector at a time. gpu/kernels/blocks/lanes.hpp is the
// counterpart.
template <class T>
struct Lanes {
  using Values = Vector<T>;
  static constexpr int kStep = kLanes<T>;

  FRESHET_INLINE static int first() { return 0; }
  FRESHET_INLINE static Values read_only(const T* address) { return *vectors(address); }
  FRESHET_INLINE static T sum(Values values) { return sum_of_lanes<T>(values); }

  FRESHET_INLINE static Sloped<Values> activate(Activation activation, Values x) {
    if (activation == Activation::sigmoid) return sigmoid_of_lanes<T>(x);
    return activation == Activation::silu ? silu_of_lanes<T>(x) : activate_lanes<T>(activation, x);
  }

  // The row of a value that is one scalar, with its padding.
  FRESHET_INLINE static void write_scalar(T* row, T value, bool accumulate) {
    if (!accumulate) clear(row, kPanel<T>);
    *row += value;
  }
};

}  // namespace freshet::cpu::FRESHET_ISA
