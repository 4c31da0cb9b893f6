// Products of fragments and tiles on tensor cores, nearly as exact as float32.
//
// A row is scaled by a power of two to the top of float16's range, and each entry is split into a high and a low
// float16. That keeps 22 of its bits, or is within 2^-39 of the row's largest. Three products of parts give the result.
#pragma once

#include "backends/gpu/kernels/blocks/tensor_cores.hpp"
#include "backends/gpu/kernels/blocks/tile.hpp"

namespace freshet::cuda {

static_assert(kTileSide == 64);

// A factor in a tile is made of 8 x 8 matrices, [8 rows][high or low][8 columns]. These are strides in bytes.
constexpr int kNextColumns = 128, kNextPart = 8 * kNextColumns, kNextRows = 2 * kNextPart;

// Tensor cores give a lane columns 2 t, 2 t + 1, 2 t + 8 and 2 t + 9, which a fragment treats as four neighbours. So a
// row that meets columns in a product, or is made from a column, has its number permuted in the same way.
FRESHET_INLINE int axis_row(int half) {
  return kFragmentRows * warp_in_team() + lane() / 8 * 4 + 2 * half + lane() / 4 % 2;
}

FRESHET_INLINE float inverse_of_power(float power) { return __uint_as_float(0x7F000000 - __float_as_uint(power)); }

// Of numbers that are not negative.
FRESHET_INLINE float warp_max(float value) {
  return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(value)));
}

// The power of two that takes a magnitude to the top of float16's range.
FRESHET_INLINE float split_scale(float largest) {
  return __uint_as_float(max(__float_as_uint(largest) >> 23, 15u) - 14 << 23);
}

// The largest magnitudes in the rows of some fragments, which set their scales.
class RowMaxima {
 public:
  FRESHET_INLINE void include(const Fragment& fragment) {
    FRESHET_UNROLL
    for (int i = 0; i < 8 * kTileSteps; ++i)
      of_[i % 2] = fmaxf(of_[i % 2], fabsf(fragment.of[i % 2][i / 8].of[i / 2 % 4]));
  }

  FRESHET_INLINE RowScales by_row() const {
    RowScales scales;
    for (int half = 0; half < 2; ++half) {
      const float pair = fmaxf(of_[half], __shfl_xor_sync(kAllLanes, of_[half], 1));
      scales.of[half] = split_scale(fmaxf(pair, __shfl_xor_sync(kAllLanes, pair, 2)));
    }
    return scales;
  }

  // One scale for all rows of the block. `exchange` has an entry for each warp.
  template <int kWarps>
  FRESHET_INLINE RowScales in_block(float* exchange) const {
    exchange[warp_in_block()] = warp_max(fmaxf(of_[0], of_[1]));
    __syncthreads();
    const float scale = split_scale(warp_max(exchange[lane() % kWarps]));
    return {scale, scale};
  }

 private:
  float of_[2] = {};
};

FRESHET_INLINE RowScales row_scales(const Fragment& fragment) {
  RowMaxima largest;
  largest.include(fragment);
  return largest.by_row();
}

// A fragment as one factor of a product: scaled, and split into high and low parts.
struct Factor {
  unsigned parts[2][kTileSteps][4];

  Factor() = default;
  FRESHET_INLINE Factor(const Fragment& fragment, RowScales scales) {
    FRESHET_UNROLL
    for (int i = 0; i < 4 * kTileSteps; ++i) {
      const int step = i / 4, half = i % 2;
      const float *values = fragment.of[half][step].of + (i & 2), scale = inverse_of_power(scales.of[half]);
      split_pair(values[0] * scale, values[1] * scale, parts[0][step][i % 4], parts[1][step][i % 4]);
    }
  }

  // As this warp's fragment.
  FRESHET_INLINE void store(Tile& tile) const {
    char* own = reinterpret_cast<char*>(tile.entries) + warp_in_team() * 2 * kNextRows;
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kTileSteps; ++i) {
      const int step = i % kTileSteps, part = i / kTileSteps;
      store_matrices(parts[part][step], own + part * kNextPart + 2 * step * kNextColumns, kNextRows, kNextColumns);
    }
  }
};

// After this, every warp of the block can use the factors that the others have stored.
FRESHET_INLINE void share_tiles() {
  fence_stores();
  __syncthreads();
}

// This warp's fragment of a stored factor's transpose, for a product over rows. `weights` are the products of both
// tiles' scales, row by row. They are folded in, and leave `scales` for the result.
FRESHET_INLINE Factor transposed(const Tile& tile, const float* weights, RowScales& scales) {
  const Pack<2> own = Pack<2>::load(weights + 2 * lane());
  const float most = warp_max(fmaxf(fmaxf(own.of[0], own.of[1]), 0x1p-126f));
  scales = {most, most};
  // A ratio may be too small for one float16.
  const float first = own.of[0] * inverse_of_power(most), second = own.of[1] * inverse_of_power(most);
  const unsigned coarse = nearest_pair(fmaxf(first, 0x1p-14f), fmaxf(second, 0x1p-14f));
  const unsigned fine = nearest_pair(fminf(first * 0x1p14f, 1), fminf(second * 0x1p14f, 1));

  const unsigned address = shared_address(tile.entries) + lane() / 16 * kNextRows +
                           (2 * warp_in_team() + lane() / 8 % 2) * kNextColumns + lane() % 8 * 16;
  Factor factor;
  FRESHET_UNROLL
  for (int step = 0; step < kTileSteps; ++step) {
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

// The products of a factor with N groups of 8 columns in shared memory, by one warp. Strides are in bytes.
template <bool kTransposed, int N>
FRESHET_INLINE void multiply_parts(float (&sums)[N][4], const Factor& factor, const void* parts, int next_part,
                                   int deeper, int further) {
  const unsigned address = shared_address(parts) + lane() / 16 * next_part + lane() / 8 % 2 * deeper + lane() % 8 * 16;
  FRESHET_UNROLL
  for (int n = 0; n < N; ++n) {
    unsigned right[kTileSteps][4];
    FRESHET_UNROLL
    for (int step = 0; step < kTileSteps; ++step)
      load_matrices<kTransposed>(right[step], address + n * further + 2 * step * deeper);
    for (float& each : sums[n]) each = 0;
    FRESHET_UNROLL
    for (int i = 0; i < 3 * kTileSteps; ++i) {
      const int term = i / kTileSteps, step = i % kTileSteps;
      multiply_in_warp(sums + n, factor.parts[term == 1][step], right[step] + (term == 0 ? 2 : 0));
    }
  }
}

template <int N>
FRESHET_INLINE void add_scaled_sums(Fragment& sum, const float (&sums)[N][4], RowScales scales) {
  FRESHET_UNROLL
  for (int i = 0; i < 4 * N; ++i) {
    const int n = i / 4, half = i / 2 % 2;
    sum.of[half][n / 2].of[n % 2 * 2 + i % 2] += scales.of[half] * sums[n][i % 4];
  }
}

// sum += scales * factor * tile, in all warps of a team at once. Tensor cores round towards zero, so their sums start
// afresh, and take the small terms first. On Hopper they run asynchronously, while the warp calls overlapped().
template <Over kOver, class Overlapped = NoWork>
FRESHET_INLINE void add_product(Fragment& sum, const Factor& factor, const Tile& tile, RowScales scales,
                                Overlapped overlapped = {}) {
  constexpr bool kRows = kOver == Over::rows;
  constexpr int kDeeper = kRows ? kNextRows : kNextColumns, kFurther = kRows ? kNextColumns : kNextRows;
  float sums[8][4];
#ifdef FRESHET_WARP_GROUPS
  const auto described = [first = shared_address(tile.entries) / 16](int part, int step) {
    return (kFurther / 16ull << 32) + (first + (kDeeper / 16 << 16) + (part * kNextPart + 2 * step * kDeeper) / 16);
  };
  begin_group();
  multiply_in_group<kRows, false>(sums, factor.parts[0][0], described(1, 0));
  FRESHET_UNROLL
  for (int i = 1; i < 3 * kTileSteps; ++i) {
    const int term = i / kTileSteps, step = i % kTileSteps;
    multiply_in_group<kRows, true>(sums, factor.parts[term == 1][step], described(term == 0, step));
  }
  end_group();
  overlapped();
  await_group(sums);
#else
  overlapped();
  multiply_parts<kRows>(sums, factor, tile.entries, kNextPart, kDeeper, kFurther);
#endif
  add_scaled_sums(sum, sums, scales);
}

}  // namespace freshet::cuda
