// What the host and the tensor-core convolution's kernels must agree on.
#pragma once

#include "backends/gpu/kernels/arguments.hpp"
#include "math/low_rank.hpp"

namespace freshet::cuda {

constexpr int kTileEdges = 8;
// A sweep copies a tile to shared memory this far ahead of its use.
constexpr int kTilesAhead = 2;

// Up to eight edges of one receiver that lie in one piece. The places that are left over have a basis of zeros.
struct alignas(128) BasisTile {
  // Three 8 x 8 matrices of float16, with a row for each edge: the low parts of the large functions, their high parts,
  // and the small functions.
  using Basis = unsigned[3][kWarp];
  struct alignas(16) Direction {
    float of[3];
    int sender;
  };
  struct alignas(8) Course {
    int next_piece, is_half_empty;
  };

  Basis values;
  Direction directions[kTileEdges];
  // What a sweep needs next, so that its loop waits for no load.
  int senders_ahead[kTileEdges];
  Course course;
  int piece, zeros[5];  // which put an edge's slopes into other banks of shared memory than its values

  // Only a backward sweep reads these.
  Basis slopes;
  int edges[2 * kTileEdges];  // twice over, to fill the tile
};

// One convolution's tiles. Those of kBlockWarps receivers follow each other without a gap, and each has one
// at least.
struct BasisTiles {
  LowRankTable table;
  bool embedded;  // a sender is given as its species
  int per_atom;   // the most tiles that a receiver can have
  BasisTile* tiles;
  Span* spans;   // each receiver's tiles
  int* scratch;  // two for each place in a tile
};

}  // namespace freshet::cuda
