// Products of slabs and squares on tensor cores, nearly as exact as float32.
//
// A row is scaled by a power of two to the top of float16's range, and each entry is split into a high and a low
// float16. That keeps 22 of its bits, or is within 2^-39 of the row's largest. Three products of parts give the result.
#pragma once

#include "backends/gpu/kernels/slab.hpp"
#include "backends/gpu/kernels/tensor_cores.hpp"

namespace freshet::cuda {

static_assert(kSide == 64);

// A factor in a square is made of 8 x 8 matrices, [8 rows][high or low][8 columns]. These are strides in bytes.
constexpr int kNextColumns = 128, kNextPart = 8 * kNextColumns, kNextRows = 2 * kNextPart;

// Tensor cores give a lane columns 2 t, 2 t + 1, 2 t + 8 and 2 t + 9, which a slab takes for neighbours. So rows that
// meet columns in a product, or are made from columns, must be numbered likewise.
FRESHET_INLINE int axis_row(int half) {
  return kSlabRows * warp_in_block() + lane() / 8 * 4 + 2 * half + lane() / 4 % 2;
}

FRESHET_INLINE float inverse_of_power(float power) { return __uint_as_float(0x7F000000 - __float_as_uint(power)); }

// Finds the units for some slabs.
class Largest {
 public:
  FRESHET_INLINE void include(const Slab& slab) {
    FRESHET_UNROLL
    for (int i = 0; i < 8 * kSteps; ++i) of_[i % 2] = fmaxf(of_[i % 2], fabsf(slab.of[i % 2][i / 8].of[i / 2 % 4]));
  }

  FRESHET_INLINE Units by_row() const {
    Units units;
    for (int half = 0; half < 2; ++half) {
      const float pair = fmaxf(of_[half], __shfl_xor_sync(kAllLanes, of_[half], 1));
      units.of[half] = unit_for(fmaxf(pair, __shfl_xor_sync(kAllLanes, pair, 2)));
    }
    return units;
  }

  // One for all rows. `exchange` has an entry for each warp.
  FRESHET_INLINE Units in_block(float* exchange) const {
    exchange[warp_in_block()] = __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(fmaxf(of_[0], of_[1]))));
    __syncthreads();
    const float unit = unit_for(fmaxf(fmaxf(exchange[0], exchange[1]), fmaxf(exchange[2], exchange[3])));
    return {unit, unit};
  }

 private:
  FRESHET_INLINE static float unit_for(float largest) {
    return __uint_as_float(max(__float_as_uint(largest) >> 23, 15u) - 14 << 23);
  }

  float of_[2] = {};
};

// A slab that is ready for products.
struct Factor {
  unsigned parts[2][kSteps][4];

  Factor() = default;
  FRESHET_INLINE Factor(const Slab& slab, Units units) {
    FRESHET_UNROLL
    for (int i = 0; i < 4 * kSteps; ++i) {
      const int step = i / 4, half = i % 2;
      const float *values = slab.of[half][step].of + (i & 2), scale = inverse_of_power(units.of[half]);
      const float first = values[0] * scale, second = values[1] * scale;
      float first_high, second_high;
      unpair(parts[0][step][i % 4] = nearest_pair(first, second), first_high, second_high);
      parts[1][step][i % 4] = nearest_pair(first - first_high, second - second_high);
    }
  }

  // As this warp's slab.
  FRESHET_INLINE void store(Square& square) const {
    char* own = reinterpret_cast<char*>(square.entries) + warp_in_block() * 2 * kNextRows;
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int step = i % kSteps, part = i / kSteps;
      store_matrices(parts[part][step], own + part * kNextPart + 2 * step * kNextColumns, kNextRows, kNextColumns);
    }
  }
};

// After this, every warp can use the factors that the others have stored.
FRESHET_INLINE void share_squares() {
  fence_stores();
  __syncthreads();
}

// This warp's slab of a stored factor's transpose, for a product over rows. `weights` are the products of both
// squares' units, row by row. They are folded in, and leave `units` for the result.
FRESHET_INLINE Factor transposed(const Square& square, const float* weights, Units& units) {
  const Pack<2> own = Pack<2>::load(weights + 2 * lane());
  const float most =
      __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(fmaxf(fmaxf(own.of[0], own.of[1]), 0x1p-126f))));
  units = {most, most};
  // A ratio may be too small for one float16.
  const float first = own.of[0] * inverse_of_power(most), second = own.of[1] * inverse_of_power(most);
  const unsigned coarse = nearest_pair(fmaxf(first, 0x1p-14f), fmaxf(second, 0x1p-14f));
  const unsigned fine = nearest_pair(fminf(first * 0x1p14f, 1), fminf(second * 0x1p14f, 1));

  const unsigned address = shared_address(square.entries) + lane() / 16 * kNextRows +
                           (2 * warp_in_block() + lane() / 8 % 2) * kNextColumns + lane() % 8 * 16;
  Factor factor;
  FRESHET_UNROLL
  for (int step = 0; step < kSteps; ++step) {
    for (int part = 0; part < 2; ++part)
      load_matrices<true>(factor.parts[part][step], address + 2 * step * kNextRows + part * kNextPart);
    FRESHET_UNROLL
    for (int i = 0; i < 4; ++i) {
      const unsigned ratios = __shfl_sync(kAllLanes, i % 2 ? fine : coarse, 8 * step + i / 2 * 4 + lane() % 4);
      FRESHET_UNROLL
      for (int j = 0; j < 4; ++j) {
        unsigned& word = factor.parts[j / 2][step][i / 2 * 2 + j % 2];
        word = pair_product(word, ratios);
      }
    }
  }
  return factor;
}

// sum += units * factor * square, in all warps at once. Tensor cores round towards zero, so their sums start afresh,
// and take the small terms first. On Hopper they work by themselves, while the warp calls meanwhile().
template <Over kOver, class Meanwhile = Idle>
FRESHET_INLINE void add_product(Slab& sum, const Factor& factor, const Square& square, Units units,
                                Meanwhile meanwhile = {}) {
  constexpr bool kRows = kOver == Over::rows;
  constexpr int kDeeper = kRows ? kNextRows : kNextColumns, kFurther = kRows ? kNextColumns : kNextRows;
  float sums[8][4];
#ifdef FRESHET_WARP_GROUPS
  const auto described = [first = shared_address(square.entries) / 16](int part, int step) {
    return (kFurther / 16ull << 32) + (first + (kDeeper / 16 << 16) + (part * kNextPart + 2 * step * kDeeper) / 16);
  };
  begin_group();
  multiply_in_group<kRows, false>(sums, factor.parts[0][0], described(1, 0));
  FRESHET_UNROLL
  for (int i = 1; i < 3 * kSteps; ++i) {
    const int term = i / kSteps, step = i % kSteps;
    multiply_in_group<kRows, true>(sums, factor.parts[term == 1][step], described(term == 0, step));
  }
  end_group();
  meanwhile();
  await_group(sums);
#else
  meanwhile();
  const unsigned address =
      shared_address(square.entries) + lane() / 16 * kNextPart + lane() / 8 % 2 * kDeeper + lane() % 8 * 16;
  FRESHET_UNROLL
  for (int n = 0; n < 8; ++n) {
    unsigned right[kSteps][4];
    FRESHET_UNROLL
    for (int step = 0; step < kSteps; ++step)
      load_matrices<kRows>(right[step], address + n * kFurther + 2 * step * kDeeper);
    for (float& each : sums[n]) each = 0;
    FRESHET_UNROLL
    for (int i = 0; i < 3 * kSteps; ++i) {
      const int term = i / kSteps, step = i % kSteps;
      multiply_in_warp(sums + n, factor.parts[term == 1][step], right[step] + (term == 0 ? 2 : 0));
    }
  }
#endif
  FRESHET_UNROLL
  for (int i = 0; i < 32; ++i) {
    const int n = i / 4, half = i / 2 % 2;
    sum.of[half][n / 2].of[n % 2 * 2 + i % 2] += units.of[half] * sums[n][i % 4];
  }
}

}  // namespace freshet::cuda
