// D3's sums over an atom's neighbours, which fill the lanes.
#pragma once

#include "cpu/vector.hpp"

namespace freshet::cpu::FRESHET_ISA {

FRESHET_INLINE float square_root(float x) { return sqrtf(x); }
FRESHET_INLINE double square_root(double x) { return sqrt(x); }

// For x above -80: a power of two, times a series in what is left.
template <class T>
FRESHET_INLINE Vector<T> exponentials(Vector<T> x) {
  constexpr bool kSingle = sizeof(T) == 4;
  constexpr int kFractionBits = kSingle ? 23 : 52, kBias = kSingle ? 127 : 1023;
  constexpr T kRounder = T(3ull << (kFractionBits - 1));
  using Bits = decltype(x < x);
  const Vector<T> rounded = x * T(M_LOG2E) + kRounder, rest = x - (rounded - kRounder) * T(M_LN2);
  Vector<T> sum = Vector<T>{} + 1;
  FRESHET_UNROLL
  for (int k = kSingle ? 7 : 13; k > 0; --k) sum = 1 + sum * (rest * T(1.0 / k));
  return sum * Vector<T>((Bits(rounded) + kBias) << kFractionBits);
}

// How much a neighbour adds to a coordination number. Here and below, the slope is by r, and over r.
template <class T>
FRESHET_INLINE void count_bond(T bond, Vector<T> square, Vector<T>& count, Vector<T>& slope) {
  const Vector<T> inverse_square = 1 / square;
  Vector<T> steepness;
  for (int lane = 0; lane < kLanes<T>; ++lane) steepness[lane] = 16 * bond * square_root(inverse_square[lane]);
  const Vector<T> power = exponentials<T>(steepness < 96 ? 16 - steepness : T(-80));
  count = 1 / (1 + power);
  slope = -count * count * power * steepness * inverse_square;
}

template <class T>
FRESHET_INLINE void damp(const PairDamping& damping, Vector<T> r2, Vector<T>& energy, Vector<T>& slope) {
  Vector<T> fall = Vector<T>{} + 1, fall_slope{};
  if (damping.zero) {
    // Nothing is left of the energy this close, and float32 would overflow.
    r2 = r2 > T(1e-4) ? r2 : T(1e-4);
    const Vector<T> inverse = 1 / r2;
    fall = (inverse * inverse) * (inverse * inverse);
    fall_slope = -8 * fall * inverse;
  }
  const T wall6 = T(damping.wall6), wall8 = T(damping.wall8);
  const Vector<T> r4 = r2 * r2, r6 = r4 * r2, over6 = 1 / (r6 + wall6 * fall), over8 = 1 / (r4 * r4 + wall8 * fall);
  const Vector<T> term6 = T(damping.weight6) * over6, term8 = T(damping.weight8) * over8;
  energy = -term6 - term8;
  slope = term6 * (over6 * (6 * r4 + wall6 * fall_slope)) + term8 * (over8 * (8 * r6 + wall8 * fall_slope));
}

template <class T, PairPass Pass>
void sum_pairs(const PairWork<T>& work, PairSums& sums) {
  const Vector<T> zero{}, limit = zero + work.range * work.range;
  Vector<T> total{}, by_coordination{}, force[3] = {}, virial[6] = {};
  T c6_with[kReferences] = {}, c6_slope_with[kReferences] = {};
  for (int b = 0; Pass == PairPass::energy && b < work.values; ++b) {
    c6_with[b] = T(work.c6->value[b]);
    c6_slope_with[b] = T(work.c6->slope[b]);
  }
  const Vector<T>* block = vectors(work.neighbours);
  for (int left = work.blocks; left > 0; --left, block += 3 + work.values) {
    const Vector<T> to[3] = {block[0] - work.centre[0], block[1] - work.centre[1], block[2] - work.centre[2]};
    Vector<T> square = to[0] * to[0] + to[1] * to[1] + to[2] * to[2], value, slope;
    const auto inside = (square < limit) & (square > 0);
    square = inside ? square : limit;
    if constexpr (Pass == PairPass::energy) {
      Vector<T> c6{}, c6_slope{};
      for (int b = 0; b < work.values; ++b) {
        c6 += c6_with[b] * block[3 + b];
        c6_slope += c6_slope_with[b] * block[3 + b];
      }
      damp<T>(*work.damping, square, value, slope);
      by_coordination += inside ? c6_slope * value : zero;
      value *= c6;
      slope *= c6;
    } else {
      count_bond<T>(work.bond, square, value, slope);
      if constexpr (Pass == PairPass::chain) slope *= work.by_coordination + block[3];
    }
    total += inside ? value : zero;
    if constexpr (Pass != PairPass::coordination) {
      slope = inside ? slope : zero;
      FRESHET_UNROLL
      for (int a = 0; a < 3; ++a) {
        const Vector<T> along = slope * to[a];
        force[a] += along;
        virial[a] += along * to[a];
        virial[3 + (a + 2) % 3] += along * to[(a + 1) % 3];
      }
    }
  }
  if constexpr (Pass == PairPass::coordination) sums.coordination += sum_of_lanes<T>(total);
  if constexpr (Pass == PairPass::energy) sums.energy += sum_of_lanes<T>(total) / 2;
  sums.by_coordination += sum_of_lanes<T>(by_coordination);
  for (int a = 0; a < 3; ++a) sums.force[a] += sum_of_lanes<T>(force[a]);
  for (int v = 0; v < 6; ++v) sums.virial[v] += sum_of_lanes<T>(virial[v]) / 2;
}

template <class T>
void sum_pairs_of_any_pass(const PairWork<T>& work, PairSums& sums) {
  if (work.pass == PairPass::coordination) sum_pairs<T, PairPass::coordination>(work, sums);
  if (work.pass == PairPass::energy) sum_pairs<T, PairPass::energy>(work, sums);
  if (work.pass == PairPass::chain) sum_pairs<T, PairPass::chain>(work, sums);
}

}  // namespace freshet::cpu::FRESHET_ISA
