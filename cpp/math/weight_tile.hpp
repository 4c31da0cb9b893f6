#pragma once

namespace freshet {

constexpr int kWeightTileSide = 64;
// The largest entries of a tile's parts are between this and twice this, near the top of float16's range.
constexpr float kWeightTileGain = 0x1p14f;

// 64 x 64 weights of a linear map, as tensor cores read them. An entry is
// (high + low) / kWeightTileGain * its row's scale * its column's scale. Scales are powers of two, or 0.
struct alignas(16) WeightTile {
  // float16, as [8 rows][high or low][8 columns][row][column]. See blocks/split_products.hpp.
  unsigned short parts[8][2][8][8][8];
  // A row has the same scale in all tiles of a matrix.
  float row_scales[kWeightTileSide], column_scales[kWeightTileSide];
};

}  // namespace freshet
