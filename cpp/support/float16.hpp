#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

namespace freshet {

// Returns the bits of the nearest float16, and takes its value off `rest`, which must be in its range.
inline uint16_t take_float16(double& rest) {
  float magnitude = float(std::abs(rest));
  uint32_t bits;
  if (magnitude < 0x1p-14f) {
    bits = uint32_t(magnitude * 0x1p24f + 0.5f);
    magnitude = bits * 0x1p-24f;
  } else {
    std::memcpy(&bits, &magnitude, sizeof bits);
    bits = (bits + 0x1000) & ~0x1FFFu;
    std::memcpy(&magnitude, &bits, sizeof bits);
    bits = (bits >> 13) - ((127 - 15) << 10);
  }
  const uint16_t sign = std::signbit(rest) << 15;
  rest -= std::copysign(magnitude, rest);
  return uint16_t(sign | bits);
}

}  // namespace freshet
