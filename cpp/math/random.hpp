// Random numbers as a function of a counter, so that a run needs no generator's state to go on, on any device.
#pragma once

#include "math/portable.hpp"

namespace freshet {

using Word = unsigned long long;

FRESHET_INLINE Word high_half_of_product(Word a, Word b) {
#ifdef __CUDACC_RTC__
  return __umul64hi(a, b);
#else
  return Word(static_cast<__uint128_t>(a) * b >> 64);
#endif
}

// Four standard normal numbers: Philox 4x64-10 (Salmon et al., SC 2011), as in numpy, and then Box and Muller's map.
struct Normals {
  double of[4];

  FRESHET_INLINE Normals(Word seed, Word stream, Word step, Word item) {
    constexpr Word kFactors[2] = {0xD2E7470EE14C6C93, 0xCA5A826395121157};
    Word x[4] = {item, step, 0, 0};
    for (int round = 0; round < 10; ++round) {
      const Word first = x[0], third = x[2];
      x[0] = high_half_of_product(kFactors[1], third) ^ x[1] ^ seed;
      x[1] = kFactors[1] * third;
      x[2] = high_half_of_product(kFactors[0], first) ^ x[3] ^ stream;
      x[3] = kFactors[0] * first;
      seed += 0x9E3779B97F4A7C15;
      stream += 0xBB67AE8584CAA73B;
    }
    for (int i = 0; i < 4; i += 2) {
      const double radius = sqrt(-2 * log(1 - double(x[i] >> 11) * 0x1p-53));
      const double angle = 6.283185307179586 * double(x[i + 1] >> 11) * 0x1p-53;
      of[i] = radius * cos(angle);
      of[i + 1] = radius * sin(angle);
    }
  }
};

}  // namespace freshet
