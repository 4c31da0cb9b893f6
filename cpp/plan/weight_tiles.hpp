// A linear map's matrices as tiles of float16 pairs, for tensor cores.
#pragma once

#include "math/weight_tile.hpp"
#include "plan/program.hpp"

namespace freshet {

// In float32.
constexpr size_t kWeightTileSize = sizeof(WeightTile) / sizeof(float);

inline int weight_tiles(int channels) { return (channels + kWeightTileSide - 1) / kWeightTileSide; }

// The power of two at or below a magnitude, within float32's normal range. 0 stays 0, and too much becomes infinity.
float power_below(double largest);

// Where tensor cores expect a row or column that a fragment numbers `i`. See axis_row() in blocks/split_products.hpp.
int tensor_core_place(int i);

// Sets `map.tiled` and moves the weights to suit, unless the tiles would be mostly padding.
void consider_tiles(Map& map);

// Writes [tile of inputs][tile of outputs] into zeros.
void pack_tiles(const Tensor& tensor, int element, bool transposed, void* tiles);

}  // namespace freshet
