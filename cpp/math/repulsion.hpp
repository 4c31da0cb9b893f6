#pragma once

#include "math/portable.hpp"

namespace freshet {

template <class T>
FRESHET_INLINE Sloped<T> polynomial_envelope(T r, T cutoff, T p) {
  const T x = r / cutoff, lead = raised(x, p - 1), rest = 1 - x;
  // In powers of 1 - x, which cancels less near the cutoff than the textbook form.
  return {1 - lead * x * (1 + p * rest * (1 + (p + 1) / 2 * rest)),
          -p * (p + 1) * (p + 2) / 2 * lead * rest * rest / cutoff};
}

// A screened Coulomb repulsion between one pair of elements.
template <class T>
struct PairRepulsion {
  T strength, reach, power, coefficients[4], decays[4];

  FRESHET_INLINE Sloped<T> operator()(T r) const {
    if (r >= reach) return {0, 0};
    T screening = 0, screening_slope = 0;
    for (int n = 0; n < 4; ++n) {
      const T term = coefficients[n] * exponential(-decays[n] * r);
      screening += term;
      screening_slope -= decays[n] * term;
    }
    const Sloped<T> envelope = polynomial_envelope(r, reach, power);
    const T bare = strength * screening / r, bare_slope = (strength * screening_slope - bare) / r;
    return {bare * envelope.value, bare_slope * envelope.value + bare * envelope.slope};
  }
};

}  // namespace freshet
