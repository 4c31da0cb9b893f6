#include "plan/weight_tiles.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "support/float16.hpp"

namespace freshet {
namespace {

// A product takes about this many times as long in ordinary arithmetic.
constexpr size_t kTensorCoreSpeedup = 3;

double inverse(double scale) { return scale == 0 ? 0 : 1 / scale; }

}  // namespace

float power_below(double largest) {
  if (largest > FLT_MAX) return INFINITY;
  return largest == 0 ? 0 : std::max(FLT_MIN, std::ldexp(1.0f, std::ilogb(largest)));
}

int tensor_core_place(int i) { return i / 16 * 16 + i % 4 / 2 * 8 + i % 16 / 4 * 2 + i % 2; }

void consider_tiles(Map& map) {
  size_t products = 0, tiles = 0;
  for (const Map::Target& target : map.targets) {
    for (const Map::Source& source : target.sources) {
      products += size_t(target.components) * source.channels * target.channels;
      tiles += size_t(target.components) * weight_tiles(source.channels) * weight_tiles(target.channels);
    }
  }
  map.tiled = kTensorCoreSpeedup * products > tiles * kWeightTileSide * kWeightTileSide;
  if (!map.tiled) return;
  map.shared_size = map.species_size = 0;
  for (Map::Target& target : map.targets) {
    for (Map::Weight& bias : target.biases) bias = map.reserve(*bias.tensor, target.channels);
    for (Map::Source& source : target.sources) {
      source.matrix = map.reserve(*source.matrix.tensor,
                                  kWeightTileSize * weight_tiles(source.channels) * weight_tiles(target.channels));
    }
  }
}

// Rows and then columns are brought to one size, so that no channel's scale costs another channel its bits.
void pack_tiles(const Tensor& tensor, int element, bool transposed, void* tiles) {
  constexpr int kSide = kWeightTileSide;
  const int rows = tensor.shape[transposed ? 2 : 1], columns = tensor.shape[transposed ? 1 : 2];
  const auto weight = [&, values = tensor.slice(element)](size_t row, size_t column) {
    return values[transposed ? column * rows + row : row * columns + column];
  };
  char* to = static_cast<char*>(tiles);
  for (int top = 0; top < rows; top += kSide) {
    const int height = std::min(kSide, rows - top);
    WeightTile of_rows{};
    // If a row spans more than float32's exponents, the columns' scales must exceed 1 to reach its small end.
    double row_maxima[kSide] = {}, inverses[kSide], shift = 1;
    for (int r = 0; r < height; ++r) {
      double smallest = INFINITY;
      for (int c = 0; c < columns; ++c) {
        const double magnitude = std::abs(weight(top + r, c));
        row_maxima[r] = std::max(row_maxima[r], magnitude);
        if (magnitude >= FLT_MIN) smallest = std::min(smallest, magnitude);
      }
      if (row_maxima[r] > FLT_MAX)
        row_maxima[r] = INFINITY;
      else
        shift = std::min(shift, smallest / row_maxima[r] / FLT_MIN);
    }
    for (int r = 0; r < height; ++r) inverses[r] = inverse(of_rows.row_scales[r] = power_below(shift * row_maxima[r]));
    for (int left = 0; left < columns; left += kSide, to += sizeof(WeightTile)) {
      WeightTile tile = of_rows;
      for (int c = 0; c < std::min(kSide, columns - left); ++c) {
        double largest = 0;
        for (int r = 0; r < height; ++r) largest = std::max(largest, std::abs(weight(top + r, left + c)) * inverses[r]);
        const double gain = kWeightTileGain * inverse(tile.column_scales[c] = power_below(largest));
        for (int r = 0; r < height; ++r) {
          double rest = weight(top + r, left + c) * inverses[r] * gain;
          const int i = tensor_core_place(r), j = tensor_core_place(c);
          for (auto& part : tile.parts[i / 8]) part[j / 8][i % 8][j % 8] = take_float16(rest);
        }
      }
      std::memcpy(to, &tile, sizeof tile);
    }
  }
}

}  // namespace freshet
