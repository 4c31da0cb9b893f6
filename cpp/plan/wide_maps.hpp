// Large maps on edges, whose inputs the step before has already split into float16 pairs.
#pragma once

#include "math/wide_weights.hpp"
#include "plan/program.hpp"

namespace freshet {

// Makes every map wide that can be, and has the step that writes its input split it.
void widen_maps(Program& program);

// Sets `map.wide`, and the size of its weights.
void make_wide(Map& map);

// kWideColumns of a target's columns.
struct WideColumnBlock {
  const Map::Target* target;
  int column, slices;
  size_t weights;  // where they start, in float32
};

std::vector<WideColumnBlock> column_blocks(const Map& map);

void pack_wide(const Map& map, void* weights);

// The pieces of a rotation that has a `weighting`, for the forward kernel and then for the backward one. The size is
// in float32.
size_t weighting_size(const FrameKernel& kernel);
void pack_weighting(const FrameKernel& kernel, const Program& program, void* weights);

}  // namespace freshet
