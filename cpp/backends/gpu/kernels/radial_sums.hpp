// The edge work of a folded first layer.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/memory.hpp"
#include "math/radial_sums.hpp"

namespace freshet::cuda {

// The receiver's edges from one species.
FRESHET_INLINE Span edges_from(const Operands<Real>& operands, int receiver, int species) {
  const int start = int(operands.edges.starts[receiver]), count = operands.edges.counts[receiver];
  int first = count, found = 0;
#pragma unroll 4
  for (int e = lane(); e - lane() < count; e += kWarp) {
    const bool matches = e < count && operands.species[operands.edges.senders[start + e]] == species;
    const unsigned lanes = __ballot_sync(kAllLanes, matches);
    if (lanes && found == 0) first = e - lane() + __ffs(lanes) - 1;
    found += __popc(lanes);
  }
  return {start + first, start + first + found};
}

// A warp has one receiver and the part blockIdx.y, and a lane one function. The lanes first prepare one edge each.
template <int L, int Rank>
FRESHET_INLINE void sum_basis(const Operands<Real>& operands, const RadialSums& sums) {
  constexpr int kHarmonics = (L + 1) * (L + 1), kSlices = (Rank + kWarp - 1) / kWarp;
  struct alignas(16) Prepared {
    int row;
    Real spline[kSplineOrder], harmonics[kHarmonics];
  };
  // An odd multiple of 16 bytes, so that the lanes' records fall into different banks.
  union Slot {
    Prepared edge;
    char size[sizeof(Prepared) | 16];
  };
  __shared__ Slot slots[kBlockWarps][kWarp];
  follow_previous_kernel();
  const int receiver = own_atom(operands), part = blockIdx.y;
  if (receiver < 0) return;
  const Span span = edges_from(operands, receiver, sums.species[part]);
  Real totals[kSlices][kHarmonics] = {};
  for (int first = span.begin; first < span.end; first += kWarp) {
    const int batch = min(span.end - first, kWarp);
    __syncwarp();
    if (lane() < batch) {
      const Edge<Real> edge = operands.edges.vectors[first + lane()];
      const SplinePoint<Real> point =
          operands.table.locate(operands.species[receiver], sums.species[part], edge.length);
      Prepared prepared{point.row, {}, {}};
      for (int k = 0; k < kSplineOrder; ++k) prepared.spline[k] = point.value[k];
      to_stepped(prepared.spline, Real(1));
      Harmonics<L, Real>(edge.direction[0], edge.direction[1], edge.direction[2]).evaluate(prepared.harmonics);
      slots[warp_in_block()][lane()].edge = prepared;
    }
    __syncwarp();
#pragma unroll 4
    for (int e = 0; e < batch; ++e) {
      const Prepared edge = slots[warp_in_block()][e].edge;
      FRESHET_UNROLL
      for (int slice = 0; slice < kSlices; ++slice) {
        const Real* table = operands.table.coefficients + min(slice * kWarp + lane(), Rank - 1);
        Real rows[kSplineOrder];
        for (int k = 0; k < kSplineOrder; ++k) rows[k] = __ldg(table + stepped_row(edge.row, k) * Rank);
        const Real function = blend(edge.spline, rows);
        totals[slice][0] += function;
        FRESHET_UNROLL
        for (int b = 1; b < kHarmonics; ++b) totals[slice][b] += function * edge.harmonics[b];
      }
    }
  }
  Real* row = operands.output[receiver] + part * Rank + lane();
  FRESHET_UNROLL
  for (int b = 0; b < kHarmonics; ++b, row += sums.width) {
    FRESHET_UNROLL
    for (int slice = 0; slice < kSlices; ++slice) {
      if (slice * kWarp + lane() < Rank) row[slice * kWarp] = totals[slice][b];
    }
  }
  for (int i = sums.parts * Rank + lane(); part == 0 && i < sums.width; i += kWarp) {
    for (int b = 0; b < kHarmonics; ++b) operands.output[receiver][b * sums.width + i] = 0;
  }
}

// A block has one receiver, and a lane one edge, so nothing is summed over lanes. The sums' adjoints are in shared
// memory, as [part][harmonic][function] with a gap after each part against bank conflicts.
template <int L, int Rank>
FRESHET_INLINE void pull_back_basis(const Operands<Real>& operands, const RadialSums& sums) {
  constexpr int kHarmonics = (L + 1) * (L + 1), kPacks = Rank / 4, kPart = kHarmonics * kPacks;
  extern __shared__ Pack4 sum_adjoints[];
  follow_previous_kernel();
  const int receiver = operands.first + blockIdx.x;
  for (int i = threadIdx.x; i < sums.parts * kPart; i += blockDim.x) {
    const int part = i / kPart, b = i % kPart / kPacks;
    sum_adjoints[i + part] =
        Pack4::load(operands.output_adjoint[receiver] + b * sums.width + part * Rank + i % kPacks * 4);
  }
  __syncthreads();
  const Offset start = operands.edges.starts[receiver];
  for (Offset e = start + threadIdx.x; e < start + operands.edges.counts[receiver]; e += blockDim.x) {
    const Edge<Real> edge = operands.edges.vectors[e];
    const int species = operands.species[operands.edges.senders[e]];
    int part = 0;
    FRESHET_UNROLL
    for (int i = 1; i < kMostFoldedElements; ++i) part = i < sums.parts && sums.species[i] == species ? i : part;
    SplinePoint<Real> point = operands.table.locate(operands.species[receiver], species, edge.length);
    to_stepped(point.value, Real(1));
    to_stepped(point.slope, Real(0));
    const Harmonics<L, Real> factors(edge.direction[0], edge.direction[1], edge.direction[2]);
    Real harmonics[kHarmonics], adjoints[kHarmonics] = {};
    factors.evaluate(harmonics);
    Pack4 result{};
#pragma unroll 2
    for (int pack = 0; pack < kPacks; ++pack) {
      Real values[4] = {}, slopes[4] = {}, function_adjoints[4] = {};
      FRESHET_UNROLL
      for (int k = 0; k < kSplineOrder; ++k) {
        const Pack4 row = Pack4::load(operands.table.coefficients + stepped_row(point.row, k) * Rank + 4 * pack);
        for (int v = 0; v < 4; ++v) values[v] += point.value[k] * row.of[v], slopes[v] += point.slope[k] * row.of[v];
      }
      FRESHET_UNROLL
      for (int b = 0; b < kHarmonics; ++b) {
        const Pack4 adjoint = sum_adjoints[part * (kPart + 1) + b * kPacks + pack];
        for (int v = 0; v < 4; ++v) {
          function_adjoints[v] += harmonics[b] * adjoint.of[v];
          adjoints[b] += values[v] * adjoint.of[v];
        }
      }
      for (int v = 0; v < 4; ++v) result.of[3] += function_adjoints[v] * slopes[v];
    }
    factors.pull_back(adjoints, result.of);
    result.add_atomically(reinterpret_cast<Real*>(operands.edges.adjoints + e));
  }
}

}  // namespace freshet::cuda
