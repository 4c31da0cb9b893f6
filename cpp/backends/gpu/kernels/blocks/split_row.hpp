// A row of a value that is stored as a wide map reads it. Each 32 channels take the 128 bytes that they would in
// float32: their high float16 parts, and then their low ones. Each 64 have a scale, which follows the channels.
#pragma once

#include "backends/gpu/kernels/blocks/split_products.hpp"
#include "math/wide_weights.hpp"

namespace freshet::cuda {

// A lane's N neighbouring channels, as words of two float16.
template <int N>
class SplitChannels {
 public:
  // From two halves.
  FRESHET_INLINE SplitChannels(const float* first, const float* second, float scale) {
    const float inverse = inverse_of_power(scale);
    const auto scaled = [&](int i) { return inverse * (i < N / 2 ? first[i] : second[i - N / 2]); };
    FRESHET_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      unsigned high, low;
      split_pair(scaled(2 * i), scaled(2 * i + 1), high, low);
      high_.of[i] = __uint_as_float(high), low_.of[i] = __uint_as_float(low);
    }
  }

  FRESHET_INLINE SplitChannels(const Pack<N>& values, float scale)
      : SplitChannels(values.of, values.of + N / 2, scale) {}

  FRESHET_INLINE void store(Real* row, unsigned channel) const {
    Real* place = row + ((channel & ~31) + (channel & 31) / 2);
    high_.store(place), low_.store(place + 16);
  }

 private:
  Pack<N / 2> high_, low_;
};

struct SplitRow {
  Real* row;
  int scales;  // where they start

  // By a whole warp, whose lanes have consecutive channels of a component. Both start at a multiple of 64.
  template <int N>
  FRESHET_INLINE void operator()(int component_offset, unsigned channel, const Pack<N>& values) const {
    float largest = fabsf(values.of[0]);
    FRESHET_UNROLL
    for (int i = 1; i < N; ++i) largest = fmaxf(largest, fabsf(values.of[i]));
    const float scale = split_scale(warp_max(largest));
    SplitChannels<N>(values, scale).store(row + component_offset, channel);
    if (channel % kWideDepth == 0) (row + channel / kWideDepth)[scales + component_offset / kWideDepth] = scale;
  }
};

}  // namespace freshet::cuda
