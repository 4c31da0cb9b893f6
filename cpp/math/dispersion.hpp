// The arithmetic of D3. `Math` gives a Scalar type, the Value that holds one or more pairs, and three functions of it.
#pragma once

#include "math/portable.hpp"

namespace freshet {

constexpr int kShares = 7;

enum class PairPass {
  coordination,  // neighbours have no values
  energy,        // their values are their ReferenceShares'
  chain,         // their value is the energy's slope by their coordination number
  moment,        // as for the energy; the "force" sums each pair's vector times its slope by the atom's coordination
};

FRESHET_INLINE constexpr bool reads_shares(PairPass pass) {
  return pass == PairPass::energy || pass == PairPass::moment;
}

// The share of each reference system in an atom's C6, and its slope by the coordination number.
template <class T>
struct ReferenceShares {
  T value[kShares], slope[kShares];
};

// `references` are coordination numbers. Those that an element lacks are negative.
FRESHET_INLINE ReferenceShares<double> weigh_references(double coordination, const double* references) {
  // Measured from the nearest reference, so that the Gaussians can't all underflow.
  double nearest = 1e100, sum = 0, mean_slope = 0;
  int count = 0;
  for (; count < kShares && references[count] >= 0; ++count) {
    nearest = fmin(nearest, fabs(coordination - references[count]));
  }
  ReferenceShares<double> shares;
  FRESHET_UNROLL
  for (int a = 0; a < kShares; ++a) {
    const double gap = coordination - references[a];
    shares.value[a] = a < count ? exponential(4 * (nearest * nearest - gap * gap)) : 0;
    shares.slope[a] = -8 * gap;
    sum += shares.value[a];
    mean_slope += shares.value[a] * shares.slope[a];
  }
  FRESHET_UNROLL
  for (int a = 0; a < kShares; ++a) {
    // Anything less would be subnormal in float32, and slow.
    shares.value[a] = shares.value[a] > 1e-20 ? shares.value[a] / sum : 0;
    shares.slope[a] = shares.value[a] * (shares.slope[a] - mean_slope / sum);
  }
  return shares;
}

// An atom's C6 with each reference system of another element. `c6` is [own reference][other reference].
template <class T>
FRESHET_INLINE ReferenceShares<T> c6_with_references(const ReferenceShares<T>& own, const T* c6) {
  ReferenceShares<T> result{};
  FRESHET_UNROLL
  for (int a = 0; a < kShares; ++a) {
    FRESHET_UNROLL
    for (int b = 0; b < kShares; ++b) {
      result.value[b] += own.value[a] * c6[a * kShares + b];
      result.slope[b] += own.slope[a] * c6[a * kShares + b];
    }
  }
  return result;
}

// What D3 knows of a pair of elements, apart from C6. A pair's energy over its C6 is minus the sum, for n = 6 and 8,
// of weight / (r^n + wall). With zero damping, the wall falls as r^-8.
template <class T>
struct ElementPair {
  T bond;  // the sum of the two scaled covalent radii
  T weight6, weight8, wall6, wall8;
};

// How much a neighbour adds to a coordination number. Here and below, the slope is by r, and over r.
template <class Math, class T = typename Math::Scalar, class V = typename Math::Value>
FRESHET_INLINE void count_bond(T bond, V square, V& count, V& slope) {
  const V inverse = Math::inverse_root(square), steepness = 16 * bond * inverse;
  const V power = Math::exponential(steepness < 96 ? 16 - steepness : T(-80));
  count = Math::reciprocal(1 + power);
  slope = -count * count * power * steepness * (inverse * inverse);
}

template <class Math, class T = typename Math::Scalar, class V = typename Math::Value>
FRESHET_INLINE void damp(const ElementPair<T>& pair, bool zero_damping, V r2, V& energy, V& slope) {
  // Nothing is left of the energy this close, and float32 would overflow.
  if (zero_damping) r2 = r2 > T(1e-4) ? r2 : T(1e-4);
  const V r4 = r2 * r2, r6 = r4 * r2;
  V fall = V{} + 1, rise6 = 6 * r4, rise8 = 8 * r6;
  if (zero_damping) {
    const V inverse = Math::reciprocal(r2);
    fall = (inverse * inverse) * (inverse * inverse);
    const V fall_slope = -8 * fall * inverse;
    rise6 += pair.wall6 * fall_slope;
    rise8 += pair.wall8 * fall_slope;
  }
  const V over6 = Math::reciprocal(r6 + pair.wall6 * fall), over8 = Math::reciprocal(r4 * r4 + pair.wall8 * fall);
  const V term6 = pair.weight6 * over6, term8 = pair.weight8 * over8;
  energy = -term6 - term8;
  slope = term6 * (over6 * rise6) + term8 * (over8 * rise8);
}

// Adds a pair's force on the atom from which `to` starts, and its whole virial.
template <class V>
FRESHET_INLINE void add_pull(V slope, const V* to, V* force, V* virial) {
  FRESHET_UNROLL
  for (int a = 0; a < 3; ++a) {
    const V along = slope * to[a];
    force[a] += along;
    virial[a] += along * to[a];
    virial[3 + (a + 2) % 3] += along * to[(a + 1) % 3];
  }
}

}  // namespace freshet
