// What stands in for a convolution whose input depends on the element alone. See plan/folded_layer.hpp.
#pragma once

#include "math/stepped_spline.hpp"

namespace freshet {

constexpr int kMostFoldedElements = 16;
// A basis is padded to a multiple of this.
constexpr int kBasisStep = 16;

// output[harmonic][part * rank + k] = the sum of basis[k] * harmonic, over the edges from that part's species.
// The table has each pair's basis as a stepped spline, and a receiver's edges from one species follow each other.
struct RadialSums {
  int degree, rank;
  int width;  // of a harmonic's row, which ends with zeros
  int parts;
  int species[kMostFoldedElements];
};

}  // namespace freshet
