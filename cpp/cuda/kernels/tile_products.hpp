// A block's three matrices, and the product of any two of them that has the shape of the third.
// The generated source defines their sizes, kRows, kColumns and kHidden, and the block's kWarps.
#pragma once

#include "cuda/kernels/standalone_arguments.hpp"
#include "cuda/kernels/tile.hpp"

namespace freshet::cuda {

struct Tiles {
  using Narrow = Tile<kRows, kHidden>;
  using Wide = Tile<kRows, kColumns>;
  using Matrix = Tile<kHidden, kColumns>;
  Narrow narrow;
  Wide wide;
  Matrix matrix;
};

FRESHET_INLINE int parts(int size) { return (size + kWarp - 1) / kWarp; }

template <class Shared>
FRESHET_INLINE Shared& shared_memory() {
  static_assert(sizeof(Shared) <= kSharedBytes);
  extern __shared__ Four memory[];
  return *reinterpret_cast<Shared*>(memory);
}

// Calls put(row, column, four) for a whole number of 32 x 32 parts, which the warps share.
template <class Left, class Right, class A, class B, class Put>
FRESHET_INLINE void multiply_tiles(const A& a, const B& b, int rows, int columns, int depth, Put put) {
#pragma unroll 1
  for (int part = warp_in_block(); part < parts(rows) * parts(columns); part += kWarps) {
    const int row = part / parts(columns) * kWarp, column = part % parts(columns) * kWarp;
    PartProduct<Left, Right> product;
    product.add(Left(a, row), Right(b, column), depth);
    product.for_each([&](int r, int c, const Four& four) { put(row + r, column + c, four); });
  }
}

// narrow * matrix
template <class Put>
FRESHET_INLINE void widen(const Tiles& tiles, int rows, int columns, int hidden, Put put) {
  multiply_tiles<RowsOf<Tiles::Narrow>, ColumnsOf<Tiles::Matrix>>(tiles.narrow, tiles.matrix, rows, columns, hidden,
                                                                  put);
}

// Every Step-th row of wide, times the transpose of matrix.
template <int Step, class Put>
FRESHET_INLINE void narrow(const Tiles& tiles, int rows, int columns, int hidden, Put put) {
  multiply_tiles<RowsOf<Tiles::Wide, Step>, RowsOf<Tiles::Matrix>>(tiles.wide, tiles.matrix, rows, hidden, columns,
                                                                   put);
}

// The transpose of narrow, times wide, summed over tiles in the block's registers.
class OuterSum {
 public:
  using Part = PartProduct<ColumnsOf<Tiles::Narrow>, ColumnsOf<Tiles::Wide>>;

  FRESHET_INLINE OuterSum(int columns, int hidden) : columns_(columns), hidden_(hidden) {}

  // The rows up to the next multiple of 16 must be zero in one tile and finite in the other.
  FRESHET_INLINE void add(const Tiles& tiles, int rows) {
    for_each_part([&](Part& part, int h, int column) { part.add({tiles.narrow, h}, {tiles.wide, column}, rows); });
  }

  template <class Visit>
  FRESHET_INLINE void for_each_part(Visit visit) {
    FRESHET_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      // The last warps come first, since the first ones have more of narrow() to do.
      const int part = i * kWarps + kWarps - 1 - warp_in_block();
      const int h = part / (kColumns / kWarp) * kWarp, column = part % (kColumns / kWarp) * kWarp;
      if (h < hidden_ && column < columns_) visit(parts_[i], h, column);
    }
  }

 private:
  static constexpr int kOwn = (kHidden / kWarp * (kColumns / kWarp) + kWarps - 1) / kWarps;
  Part parts_[kOwn];
  int columns_, hidden_;
};

// Calls put(row, column, get(row, column)) for every fourth column of `Rows` rows, with the loads ahead of the stores.
template <int Rows, int Width, int Threads, class Get, class Put>
FRESHET_INLINE void copy_fours(int thread, Get get, Put put) {
  constexpr int kAcross = Width / 4, kDown = Threads / kAcross, kSteps = (Rows + kDown - 1) / kDown;
  constexpr int kAhead = kSteps % 16 == 0 && sizeof(Real) == 4 ? 16 : kSteps % 8 == 0 ? 8 : kSteps;
  static_assert(Threads % kAcross == 0 && Rows % kDown == 0);
  const int column = thread % kAcross * 4;
#pragma unroll 1
  for (int first = thread / kAcross; first < Rows; first += kAhead * kDown) {
    Four fours[kAhead];
    FRESHET_UNROLL
    for (int i = 0; i < kAhead; ++i) fours[i] = get(first + i * kDown, column);
    FRESHET_UNROLL
    for (int i = 0; i < kAhead; ++i) put(first + i * kDown, column, fours[i]);
  }
}

template <int Rows, int Width, class Get>
FRESHET_INLINE void fill_tile(Tile<Rows, Width>& tile, Get get) {
  copy_fours<Rows, Width, kWarps * kWarp>(
      threadIdx.x, get, [&](int row, int column, const Four& four) { four.store(tile[row] + column); });
}

}  // namespace freshet::cuda
