// Square matrices in shared memory, of which each of a block's warps has 16 rows: its slab.
// The generated source defines their side, kSide.
#pragma once

#include "backends/gpu/kernels/training_arguments.hpp"
#include "backends/gpu/kernels/warp.hpp"

namespace freshet::cuda {

using Four = Pack<4>;

constexpr int kWarps = kSide / kSlabRows, kSteps = kSide / 16;

// A slab in registers. A lane has a row in each half, and four neighbouring columns in every 16.
struct Slab {
  Four of[2][kSteps] = {};

  FRESHET_INLINE static int row(int half) { return 8 * half + lane() / 4; }

  // Calls visit(half, column, four).
  template <class Visit>
  FRESHET_INLINE void for_each(Visit visit) {
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kSteps; ++i) visit(i % 2, 16 * (i / 2) + 4 * (lane() % 4), of[i % 2][i / 2]);
  }
};

// What a lane's two rows of a slab are multiples of.
struct Units {
  Real of[2];

  FRESHET_INLINE Units operator*(Units other) const { return {of[0] * other.of[0], of[1] * other.of[1]}; }
};

struct alignas(128) Square {
  Real entries[kSide * kSide];

  // In this warp's slab. Odd rows have their columns swapped about, to avoid bank conflicts.
  FRESHET_INLINE Real* own(int row, int column) {
    return entries + (kSlabRows * warp_in_block() + row) * kSide + column / 32 * 32 + (column % 32 ^ row % 2 * 16);
  }

  FRESHET_INLINE Real* own_four(int half, int step) {
    return own(Slab::row(0), step % 2 * 16 + 4 * (lane() % 4)) + 8 * half * kSide + step / 2 * 32;
  }

  FRESHET_INLINE Slab load() {
    Slab slab;
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kSteps; ++i) slab.of[i % 2][i / 2] = Four::load(own_four(i % 2, i / 2));
    return slab;
  }

  FRESHET_INLINE void store(const Slab& slab) {
    FRESHET_UNROLL
    for (int i = 0; i < 2 * kSteps; ++i) slab.of[i % 2][i / 2].store(own_four(i % 2, i / 2));
  }
};

// The axis of a square that a product sums over.
enum class Over { rows, columns };

struct Idle {
  FRESHET_INLINE void operator()() const {}
};

template <class Shared>
FRESHET_INLINE Shared& shared_memory() {
  static_assert(sizeof(Shared) <= kSharedBytes);
  extern __shared__ Square memory[];
  return *reinterpret_cast<Shared*>(memory);
}

// The first `count` entries at an address in global memory, or all four. `aligned` also means 0 or all.
FRESHET_INLINE Four load_some(const Real* address, int count, bool aligned, int stride = 1) {
  Four four{};
  if (aligned) return count > 0 ? Four::load(address) : four;
  for (int i = 0; i < 4; ++i) four.of[i] = i < count ? address[i * stride] : 0;
  return four;
}

FRESHET_INLINE void add_some(Real* address, const Four& four, int count, bool aligned, int stride = 1) {
  if (aligned) {
    if (count > 0) four.add_atomically(address);
    return;
  }
  for (int i = 0; i < 4; ++i) {
    if (i < count) atomicAdd(address + i * stride, four.of[i]);
  }
}

// Calls work(aligned) with a constant, so that the branch is taken once and not for each access.
template <class Work>
FRESHET_INLINE void by_alignment(bool aligned, Work work) {
  aligned ? work(true) : work(false);
}

FRESHET_INLINE bool is_aligned(const void* address) { return reinterpret_cast<unsigned long long>(address) % 16 == 0; }

}  // namespace freshet::cuda
