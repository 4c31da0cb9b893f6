// A tensor product's paths, grouped for a back end.
//
// A uvw path is reassociated: its edges sum h (x) CG(x, Y) into the receiver's state, and W is applied once for each
// receiver. To the edges, each component of such a path is then a uvu path whose g is 1 and whose W is the state.
#pragma once

#include "freshet_convolution.h"
#include "math/training.hpp"
#include "plan/kernels.hpp"

namespace freshet::training {

struct RowLayout {
  std::vector<BlockPlace> blocks;
  int width = 0, packed_width = 0;
};

// Where a path's weights are, one for each channel of its block. Path::index finds them.
struct PathWeights {
  int input, channels, first_harmonic, harmonics;
  int first_column, stride;  // in W, or in the state
  int output;                // in the caller's rows
};

// The last step of a uvw path, from the state to the output.
struct UvwMap {
  int input;
  int channels, padded, first_column;  // the state has `padded` columns for each of the output's components
  int first_weight, weight_stride;
  BlockPlace output;
};

struct Product {
  int panel, harmonics, weights;
  RowLayout inputs, outputs;
  std::vector<PathWeights> path_weights;
  std::vector<UvwMap> uvw_maps;  // in the order of their inputs
  // By input block. Each has a state of its own, so that more receivers fit in it at once.
  std::vector<int> state_columns;
  bool writes_outputs_once;  // each block of the output has one path, and that is a uvu path

  struct Member {
    Block source;
    int input_offset;
    Convolution::Path path;
  };
  std::vector<Member> members[2];  // of uvu paths, and of uvw paths

  const RowLayout& layout(bool is_output) const { return is_output ? outputs : inputs; }
};

// Checks every number, so that kernels need not.
Product plan_product(const freshet_product& product, int panel);

// A group's harmonics lie within kMaxHarmonics columns of Y, from its first path's on.
std::vector<Convolution::Group> group_paths(const Product& product, bool uvw, int most_panels, int most_moments);

}  // namespace freshet::training
