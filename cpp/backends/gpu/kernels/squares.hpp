// The shared memory of a block that multiplies by a part of W. The generated source defines kSquares, kHoldsMatrix and
// kHoldsNarrow, and includes one of plain_products.hpp and split_products.hpp.
#pragma once

#include "backends/gpu/kernels/slab.hpp"

namespace freshet::cuda {

// A tile has kSide rows. `matrix` maps between its narrow form, of one square, and its wide form.
class Squares {
 public:
  FRESHET_INLINE Square& matrix(int s) { return squares_[s]; }
  FRESHET_INLINE Square& wide(int s) { return squares_[kHoldsMatrix * kSquares + s]; }
  FRESHET_INLINE Square& narrow() { return squares_[(kHoldsMatrix + 1) * kSquares]; }

  // Calls fill(s, slab) for this warp's rows, which axis_row() numbers. Returns the units.
  template <class Fill>
  FRESHET_INLINE Units load_matrix(Fill fill) {
    Slab slabs[kSquares];
    Largest largest;
    FRESHET_UNROLL
    for (int s = 0; s < kSquares; ++s) fill(s, slabs[s]);
    for (const Slab& slab : slabs) largest.include(slab);
    const Units units = largest.in_block(exchange_);
    FRESHET_UNROLL
    for (int s = 0; s < kSquares; ++s) Factor(slabs[s], units).store(matrix(s));
    share_squares();
    return units;
  }

  // Its units wait in shared memory too, which spares registers.
  FRESHET_INLINE void store_narrow(const Factor& factor, Units units) {
    factor.store(narrow());
    for (int half = 0; lane() % 4 == 0 && half < 2; ++half) own_weight(half) = units.of[half];
  }

  // Shares the narrow and the wide factors for transposed(), and returns its weights.
  FRESHET_INLINE const Real* share(Units of_wide) {
    for (int half = 0; lane() % 4 == 0 && half < 2; ++half) own_weight(half) *= of_wide.of[half];
    share_squares();
    return weights_;
  }

 private:
  FRESHET_INLINE Real& own_weight(int half) { return weights_[kSlabRows * warp_in_block() + Slab::row(half)]; }

  // A kernel that uses only the matrix needs no memory after it.
  Real weights_[kSide], exchange_[kSide];
  Square squares_[(kHoldsMatrix + 1) * kSquares + kHoldsNarrow];
};

FRESHET_INLINE Units units_by_row(const Slab& slab) {
  Largest largest;
  largest.include(slab);
  return largest.by_row();
}

}  // namespace freshet::cuda
