#pragma once

#include "math/portable.hpp"

namespace freshet {

// A number as a multiple of 2^-8 plus a small multiple of 2^-48. Either part of 16,000 such numbers adds up without
// rounding, and so to the same bits in any order, while the sum is below 2^43. Past that it is still right.
struct ExactParts {
  double coarse, fine;

  FRESHET_INLINE explicit ExactParts(double value) {
    constexpr double kCoarseRounder = 0x1.8p44, kFineRounder = 0x1.8p4;
    coarse = (value + kCoarseRounder) - kCoarseRounder;
    fine = ((value - coarse) + kFineRounder) - kFineRounder;
  }
};

}  // namespace freshet
