// The cheap steps: row operators, seeds and sums over pairs.
#pragma once

#include "backends/gpu/kernels/blocks/lanes.hpp"
#include "math/copy_row.hpp"
#include "math/pair_term.hpp"

namespace freshet::cuda {

template <bool Backward, int kWarps, class Body>
FRESHET_INLINE void run_row(const Operands<Real>& operands, int row, const Body part) {
  if constexpr (Backward) {
    part.template backward<Lanes<Body::kChannelsPerLane, kWarps>>(operands, row);
  } else {
    part.template forward<Lanes<Body::kChannelsPerLane, kWarps>>(operands, row);
  }
}

FRESHET_INLINE void seed(const Operands<Real>& operands, int atom, int components) {
  for (int m = 0; m < components; ++m) {
    const Real value = operands.seeds ? Real(operands.seeds[Offset(atom) * components + m]) : 1;
    operands.output[atom][m * kWarp + lane()] = lane() > 0 ? 0 : value;
  }
}

// By a whole block.
template <bool Backward, int kAdjointParts>
FRESHET_INLINE void sum_pairs(const Operands<Real>& operands, int atom) {
  const Edges<Real>& edges = operands.edges;
  Real sum = 0, adjoint = 0;
  for (int part = 0; Backward && part < kAdjointParts; ++part) adjoint += operands.output_adjoint[atom][part];
  for (Offset e = edges.starts[atom] + threadIdx.x; e < edges.starts[atom] + edges.counts[atom]; e += kBlockThreads) {
    const Sloped<Real> term = pair_term(operands, atom, e);
    sum += term.value;
    if constexpr (Backward) edges.adjoints[e].length += adjoint * term.slope;
  }
  if constexpr (!Backward) {
    sum = block_sum(sum);
    if (warp_in_block() == 0) operands.output[atom][lane()] = lane() == 0 ? sum : 0;
  }
}

}  // namespace freshet::cuda
