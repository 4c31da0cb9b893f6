// A spline of basis functions. Its rounding errors are shared by all channels, so they don't average out, and a slope
// would magnify those of its rows. So each row is followed by its difference to the next, taken in float64, and a
// function is one row plus a blend of five differences.
#pragma once

#include "math/spline.hpp"

namespace freshet {

// Which of the table's rows the k-th factor multiplies.
FRESHET_INLINE int stepped_row(int row, int k) { return 2 * row + (k < kSplineOrder - 1 ? 2 * k + 1 : 4); }

// Rewrites a SplinePoint's factors for such a table. They add up to `total`: 1 for the value, and 0 for the slope.
template <class V>
FRESHET_INLINE void to_stepped(V* factors, V total) {
  const V last_two = factors[4] + factors[5];
  factors[0] = -factors[0];
  factors[1] = factors[0] - factors[1];
  factors[2] = factors[3] + last_two;
  factors[3] = last_two;
  factors[4] = factors[5];
  factors[5] = total;
}

}  // namespace freshet
