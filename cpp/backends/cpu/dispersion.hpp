// D3's sums over an atom's neighbours, which fill the lanes.
#pragma once

#include "backends/cpu/vector.hpp"

namespace freshet::cpu::FRESHET_ISA {

FRESHET_INLINE float square_root(float x) { return sqrtf(x); }
FRESHET_INLINE double square_root(double x) { return sqrt(x); }

template <class T>
struct VectorMath {
  using Scalar = T;
  using Value = Vector<T>;

  FRESHET_INLINE static Value reciprocal(Value x) { return 1 / x; }
  FRESHET_INLINE static Value exponential(Value x) { return exponentials<T>(x); }
  FRESHET_INLINE static Value inverse_root(Value x) {
    x = 1 / x;
    for (int lane = 0; lane < kLanes<T>; ++lane) x[lane] = square_root(x[lane]);
    return x;
  }
};

template <class T, PairPass Pass>
void sum_pairs(const PairWork<T>& work, PairSums& sums) {
  const Vector<T> zero{}, limit = zero + work.range * work.range;
  Vector<T> total{}, by_coordination{}, force[3] = {}, virial[6] = {};
  T c6_with[kReferences] = {}, c6_slope_with[kReferences] = {};
  for (int b = 0; reads_shares(Pass) && b < work.values; ++b) {
    c6_with[b] = T(work.c6->value[b]);
    c6_slope_with[b] = T(work.c6->slope[b]);
  }
  const Vector<T>* block = vectors(work.neighbours);
  for (int left = work.blocks; left > 0; --left, block += 3 + work.values) {
    const Vector<T> to[3] = {block[0] - work.centre[0], block[1] - work.centre[1], block[2] - work.centre[2]};
    Vector<T> square = to[0] * to[0] + to[1] * to[1] + to[2] * to[2], value, slope;
    const auto inside = (square < limit) & (square > 0);
    square = inside ? square : limit;
    if constexpr (reads_shares(Pass)) {
      Vector<T> c6{}, c6_slope{};
      for (int b = 0; b < work.values; ++b) {
        c6 += c6_with[b] * block[3 + b];
        c6_slope += c6_slope_with[b] * block[3 + b];
      }
      damp<VectorMath<T>>(work.pair, work.zero_damping, square, value, slope);
      by_coordination += inside ? c6_slope * value : zero;
      slope = Pass == PairPass::moment ? c6_slope * value : c6 * slope;
      value *= c6;
    } else {
      count_bond<VectorMath<T>>(work.pair.bond, square, value, slope);
      if constexpr (Pass == PairPass::chain) slope *= work.by_coordination + block[3];
    }
    total += inside ? value : zero;
    if constexpr (Pass != PairPass::coordination) add_pull<Vector<T>>(inside ? slope : zero, to, force, virial);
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
  if (work.pass == PairPass::moment) sum_pairs<T, PairPass::moment>(work, sums);
}

}  // namespace freshet::cpu::FRESHET_ISA
