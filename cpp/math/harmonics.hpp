// Real spherical harmonics in e3nn's basis, where y is the polar axis, with "component" normalisation.
// Degree l occupies entries l^2 to l^2 + 2l. T is a scalar, or a vector of them on a CPU.
#pragma once

#include "math/portable.hpp"

namespace freshet {

constexpr int kMaxDegree = 4;
constexpr int kMaxHarmonics = (kMaxDegree + 1) * (kMaxDegree + 1);

// sqrt((2l + 1) (l - m)! / (l + m)!), times sqrt(2) for m > 0.
struct HarmonicNorms {
  double of[kMaxDegree + 1][kMaxDegree + 1] = {};

  constexpr HarmonicNorms() {
    for (int l = 0; l <= kMaxDegree; ++l) {
      for (int m = 0; m <= l; ++m) {
        double square = (2 * l + 1) * (m > 0 ? 2 : 1), root = 1;
        for (int k = l - m + 1; k <= l + m; ++k) square /= k;
        for (int newton = 0; newton < 20; ++newton) root = (root + square / root) / 2;
        of[l][m] = root;
      }
    }
  }
};

// The factors of the harmonics up to degree L at a unit vector. S is the scalar type of T.
template <int L, class S, class T = S>
class Harmonics {
 public:
  FRESHET_INLINE Harmonics(T x, T y, T z) {
    cosine_[0] = legendre_[0][0] = T{} + S(1);
    sine_[0] = legendre_[0][1] = T{};
    FRESHET_UNROLL
    for (int l = 1; l <= L; ++l) {
      cosine_[l] = z * cosine_[l - 1] - x * sine_[l - 1];
      sine_[l] = z * sine_[l - 1] + x * cosine_[l - 1];
      legendre_[l][l] = S(2 * l - 1) * legendre_[l - 1][l - 1];
      legendre_[l][l + 1] = T{};
      FRESHET_UNROLL
      for (int m = 0; m < l; ++m) {
        legendre_[l][m] = S(2 * l - 1) / S(l - m) * y * legendre_[l - 1][m];
        if (m < l - 1) legendre_[l][m] -= S(l + m - 1) / S(l - m) * legendre_[l - 2][m];
      }
    }
  }

  FRESHET_INLINE void evaluate(T* harmonics) const {
    constexpr HarmonicNorms norms;
    FRESHET_UNROLL
    for (int l = 0; l <= L; ++l) {
      FRESHET_UNROLL
      for (int m = 0; m <= l; ++m) {
        const T polar = S(norms.of[l][m]) * legendre_[l][m];
        harmonics[l * l + l + m] = polar * cosine_[m];
        if (m > 0) harmonics[l * l + l - m] = polar * sine_[m];
      }
    }
  }

  // The gradient of sum(adjoint * harmonics) by x, y and z. Only its part across the unit vector has a meaning.
  FRESHET_INLINE void pull_back(const T* adjoint, T* gradient) const {
    constexpr HarmonicNorms norms;
    gradient[0] = gradient[1] = gradient[2] = T{};
    FRESHET_UNROLL
    for (int l = 1; l <= L; ++l) {
      gradient[1] += S(norms.of[l][0]) * legendre_[l][1] * adjoint[l * l + l];
      FRESHET_UNROLL
      for (int m = 1; m <= l; ++m) {
        const T even = adjoint[l * l + l + m], odd = adjoint[l * l + l - m];
        const T polar = S(m * norms.of[l][m]) * legendre_[l][m];
        gradient[0] += polar * (odd * cosine_[m - 1] - even * sine_[m - 1]);
        gradient[2] += polar * (even * cosine_[m - 1] + odd * sine_[m - 1]);
        if (m < l) gradient[1] += S(norms.of[l][m]) * legendre_[l][m + 1] * (even * cosine_[m] + odd * sine_[m]);
      }
    }
  }

 private:
  // legendre_[l][m] is the m-th derivative of Legendre's P_l at y; cosine_ + i sine_ are the powers of z + i x.
  T legendre_[L + 1][L + 2], cosine_[L + 1], sine_[L + 1];
};

}  // namespace freshet
