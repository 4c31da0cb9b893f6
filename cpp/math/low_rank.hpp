// Radial weights as a product: on each piece of the distance axis, a few basis functions times that piece's matrix.
#pragma once

#include "math/stepped_spline.hpp"

namespace freshet {

// The first half of a piece's functions are large, and are multiplied as pairs of float16. One float16 does for the
// rest.
constexpr int kPieceRank = 16;
// Tables are scaled into float16's range, so that the product is the weight times 2 to this power.
constexpr int kWeightExponent = 16;

struct PieceSpan {
  int first, count;
};

struct LowRankTable {
  RadialTable<float> basis;  // a stepped spline for each pair, which jumps where a piece starts
  const PieceSpan* pieces;   // [receiver's species][sender's species]
  const float* starts;       // of each piece. They fall within a span, and the last is 0
  const unsigned* matrices;  // of each piece
  const float* scales;       // of the matrices' columns, which the outputs are multiplied by

  FRESHET_INLINE int piece_at(int receiver_species, int sender_species, float r) const {
    const PieceSpan span = pieces[receiver_species * basis.species + sender_species];
    int piece = span.first;
    for (int i = 0; i < span.count - 1; ++i) piece += r < starts[span.first + i];
    return piece;
  }
};

}  // namespace freshet
