// What the host and the training convolution's GPU kernels must agree on.
#pragma once

#include "backends/gpu/kernels/arguments.hpp"
#include "math/training.hpp"

namespace freshet::cuda {

constexpr int kMostPanels = 6;

// One block can sort a graph up to this size.
constexpr int kFewEdgeTurns = 16, kFewEdges = kFewEdgeTurns * kScanThreads, kFewReceivers = 4000;

// The neighbouring edges that each warp takes.
FRESHET_INLINE int warp_share(int edges, int warps) {
  return (edges + warps * kEdgeMultiple - 1) / (warps * kEdgeMultiple) * kEdgeMultiple;
}

// In place of a number of last ranges: see BlockTask.
constexpr int kOneWave = -1;

// The jobs of one launch.
struct Jobs {
  int first, count;
};

// 32 columns of W, of which the first `valid` exist; or of the state.
struct Panel {
  int first_column, stride, valid;
};

// What a block does for each of its edges: one group of paths, from one channel on.
struct EdgeJob {
  int group, channel;
  int input, output;  // where that channel is in a packed row, and where the first path starts in a plain one
  int first_harmonic, harmonics, columns;
  Panel panels[kMostPanels];
  int outputs, output_offsets[kWarp];  // the first few, to be fetched ahead
};

// A path's outputs among its group's, and its place in a plain row from the group's first.
template <int First, int Components, int Place>
struct PathOutput {
  static constexpr int kFirst = First, kComponents = Components, kPlace = Place;
};

// The blocks and widths of a row, in the caller's layout and in the packed one.
struct RowShape {
  int first_block, blocks, width, packed_width;
};

struct UvwLaunch {
  int first_job, first_channel;  // the first channel is the output's
  int rows;                      // for each block
};

// 32 input channels of a uvw path.
struct UvwJob {
  Panel weights;
  int first_column, column_stride;  // in the state, and from one of the output's components to the next
  BlockPlace output;
};

}  // namespace freshet::cuda
