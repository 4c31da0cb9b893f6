// A number with its change along one direction. Code for a derivative, run on these, gives the second derivative.
#pragma once

#include "math/portable.hpp"

namespace freshet {

template <class T>
struct Dual {
  T value, tangent;

  FRESHET_INLINE Dual(T value = 0, T tangent = 0) : value(value), tangent(tangent) {}
  FRESHET_INLINE Dual operator+(Dual other) const { return {value + other.value, tangent + other.tangent}; }
  FRESHET_INLINE void operator+=(Dual other) { *this = *this + other; }
  FRESHET_INLINE Dual operator*(Dual other) const {
    return {value * other.value, value * other.tangent + tangent * other.value};
  }
  FRESHET_INLINE Dual operator*(T factor) const { return {value * factor, tangent * factor}; }
  FRESHET_INLINE friend Dual operator*(T factor, Dual dual) { return dual * factor; }
};

template <class T>
FRESHET_INLINE void add_term(Dual<T>& sum, Dual<T> a, Dual<T> b) {
  sum = {sum.value + a.value * b.value, sum.tangent + a.value * b.tangent + a.tangent * b.value};
}

}  // namespace freshet
