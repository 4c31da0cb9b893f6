// What the host and the training convolution's GPU kernels must agree on.
#pragma once

#include "backends/gpu/kernels/arguments.hpp"
#include "math/training.hpp"

namespace freshet::cuda {

constexpr int kSlabRows = 16, kMostStrips = 4;

// Those of one launch.
struct Jobs {
  int first, count;
};

// 32 columns of W, of which the first `valid` exist; or of the state.
struct JobStrip {
  int first_column, stride, valid;
};

// What a block does for each of its edges: one group of paths, from one channel on.
struct EdgeJob {
  int group, channel;
  int input, output;  // where that channel is in a packed row, and where the first path starts in a plain one
  int first_harmonic, harmonics, columns;
  JobStrip strips[kMostStrips];
  int outputs, output_offsets[kWarp];  // the first few, to be fetched ahead
};

// A path's outputs among its group's, and its place in a plain row from the group's first.
template <int First, int Components, int Place>
struct PathOutput {
  static constexpr int kFirst = First, kComponents = Components, kPlace = Place;
};

// Of packed rows and plain ones.
struct RowShape {
  int first_block, blocks, width, packed_width;
};

struct MixLaunch {
  int first_job, first_channel;  // the latter of the output
  int rows;                      // for each block
};

// 32 input channels of a uvw path.
struct MixJob {
  JobStrip weights;
  int first_column, column_stride;  // in the state, and from one of the output's components to the next
  BlockPlace output;
};

}  // namespace freshet::cuda
