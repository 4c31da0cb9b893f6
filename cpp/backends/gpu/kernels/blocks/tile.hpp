// Tiles are square matrices in shared memory. Each warp of a team holds 16 rows of one in registers: its fragment.
// The generated source defines kTileSide.
#pragma once

#include "backends/gpu/kernels/blocks/memory.hpp"

namespace freshet::cuda {

constexpr int kTileWarps = kTileSide / kFragmentRows, kTileSteps = kTileSide / 16;

// A block has one or more teams of kTileWarps. With tensor cores, a team is what CUDA calls a warpgroup.
FRESHET_INLINE int warp_in_team() { return threadIdx.x / kWarp % kTileWarps; }

// A lane has one row in each half of a fragment, and four neighbouring columns in every 16.
struct Fragment {
  Pack4 of[2][kTileSteps] = {};

  FRESHET_INLINE static int row(int half) { return 8 * half + lane() / 4; }

  // Calls visit(half, column, four).
  template <class Visit>
  FRESHET_INLINE void for_each(Visit visit) {
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kTileSteps; ++i) visit(i % 2, 16 * (i / 2) + 4 * (lane() % 4), of[i % 2][i / 2]);
  }
};

// The powers of two by which a lane's two rows of a fragment have been divided.
struct RowScales {
  Real of[2];

  FRESHET_INLINE RowScales operator*(RowScales other) const { return {of[0] * other.of[0], of[1] * other.of[1]}; }
};

struct alignas(128) Tile {
  Real entries[kTileSide * kTileSide];

  // In this warp's fragment. The columns of odd rows are swizzled, to avoid bank conflicts.
  FRESHET_INLINE Real* own(int row, int column) {
    return entries + (kFragmentRows * warp_in_team() + row) * kTileSide + column / 32 * 32 +
           (column % 32 ^ row % 2 * 16);
  }

  FRESHET_INLINE Real* own_pack(int half, int step) {
    return own(Fragment::row(0), step % 2 * 16 + 4 * (lane() % 4)) + 8 * half * kTileSide + step / 2 * 32;
  }

  FRESHET_INLINE Fragment load() {
    Fragment fragment;
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kTileSteps; ++i) fragment.of[i % 2][i / 2] = Pack4::load(own_pack(i % 2, i / 2));
    return fragment;
  }

  FRESHET_INLINE void store(const Fragment& fragment) {
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kTileSteps; ++i) fragment.of[i % 2][i / 2].store(own_pack(i % 2, i / 2));
  }
};

// The axis of a tile that a product sums over.
enum class Over { rows, columns };

struct NoWork {
  FRESHET_INLINE void operator()() const {}
};

// The block's dynamic shared memory, of which it is launched with kBytes.
template <class Shared, int kBytes>
FRESHET_INLINE Shared& shared_memory() {
  static_assert(sizeof(Shared) <= kBytes);
  extern __shared__ Tile memory[];
  return *reinterpret_cast<Shared*>(memory);
}

}  // namespace freshet::cuda
