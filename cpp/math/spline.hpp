// Radial functions are tabulated as quintic B-splines on uneven knots. An edge reads six rows, not a cubic's four,
// but there are so few rows that nearby edges share them and they stay in cache.
#pragma once

#include "math/portable.hpp"

namespace freshet {

constexpr int kSplineOrder = 6;

// Where one pair of species has its rows in a table. Its knots start at the same index, and are kSplineOrder more.
struct SplineSpan {
  int first, rows;
};

// The first of the rows that a function at r is made of.
template <class T>
FRESHET_INLINE int spline_row(const T* knots, SplineSpan span, T r) {
  constexpr int kDegree = kSplineOrder - 1;
  int row = span.first;
  for (int intervals = span.rows - kDegree; intervals > 1; intervals -= intervals / 2) {
    if (knots[row + kDegree + intervals / 2] <= r) row += intervals / 2;
  }
  return row;
}

// De Boor's recurrence, where t[0] <= r < t[1]. V is T or a vector of it.
template <class T, class V>
FRESHET_INLINE void spline_factors(const V* t, V r, V* value, V* slope) {
  constexpr int kDegree = kSplineOrder - 1;
  value[0] = V{} + T(1);
  FRESHET_UNROLL
  for (int j = 1; j <= kDegree; ++j) {
    V carried{}, previous{};
    FRESHET_UNROLL
    for (int i = 0; i < j; ++i) {
      const V share = value[i] / (t[i + 1] - t[i + 1 - j]);
      value[i] = carried + (t[i + 1] - r) * share;
      slope[i] = T(kDegree) * (previous - share);
      carried = (r - t[i + 1 - j]) * share;
      previous = share;
    }
    value[j] = carried;
    slope[j] = T(kDegree) * previous;
  }
}

// A function at r is the sum of value[k] * table[row + k], and its derivative the same with slope[k].
template <class T>
struct SplinePoint {
  int row;
  T value[kSplineOrder], slope[kSplineOrder];

  SplinePoint() = default;

  FRESHET_INLINE SplinePoint(const T* knots, SplineSpan span, T r) : row(spline_row(knots, span, r)) {
    spline_factors<T>(knots + row + kSplineOrder - 1, r, value, slope);
  }
};

// V is T or a vector of it.
template <class T, class V>
FRESHET_INLINE V blend(const T* factors, const V* rows) {
  V sum = factors[0] * rows[0];
  FRESHET_UNROLL
  for (int k = 1; k < kSplineOrder; ++k) sum += factors[k] * rows[k];
  return sum;
}

template <class T>
struct RadialTable {
  const SplineSpan* spans;  // [receiver's species][sender's species]
  const T* knots;
  const T* coefficients;  // for each path group, [row][column]
  int species, rows;

  FRESHET_INLINE SplinePoint<T> locate(int receiver_species, int sender_species, T r) const {
    return SplinePoint<T>(knots, spans[receiver_species * species + sender_species], r);
  }
};

}  // namespace freshet
