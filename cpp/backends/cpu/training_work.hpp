// What the training convolution asks of the CPU's vector kernels. Both work on one panel of channels.
#pragma once

#include "plan/program.hpp"

namespace freshet::training {

// result[row] (+)= sum over k of left(row, k) * right[k], where the rows of `right` and `result` are panels.
template <class T>
struct PanelProduct {
  int rows, depth;
  const T* left;
  Offset row_stride, depth_stride;
  const T* right;
  Offset right_stride;
  T* result;
  Offset result_stride;
  bool accumulate;
};

// One path over some edges of one receiver.
template <class T>
struct PanelSweep {
  const Convolution::Path* path;
  int features, stride;  // the components of x, and the distance between those of x and of g
  int edges;
  const T* const* x;  // each edge's row, in which the panel is at x_offset
  int x_offset;
  const T* y;  // [edge][y_stride]
  int y_stride;
  T* weights;  // [edge][panel]; replaced by their derivatives if `needs_adjoints`
  bool needs_adjoints;
  const T* g;  // null for ones
  T* output;   // or null
  T* dx;       // [edge][dx_stride]
  int dx_stride;
  T* dy;  // [edge][y_stride][half a panel], yet to be summed over channels
};

}  // namespace freshet::training
