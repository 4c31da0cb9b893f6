// The cheap operators: gates, seeds, normalisation and sums over pairs.
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"
#include "math/pointwise.hpp"

namespace freshet::cuda {

template <bool Backward>
FRESHET_INLINE void gate_part(const Operands<Real>& operands, int atom, const GatePart& part) {
  FRESHET_UNROLL
  for (int first = 0; first < part.channels; first += kWarp) {
    if constexpr (Backward) {
      part.backward(operands.input[atom], operands.output_adjoint[atom], operands.input_adjoint[atom], first + lane(),
                    operands.accumulate);
    } else {
      part.forward(operands.input[atom], operands.output[atom], first + lane());
    }
  }
}

// A lane clears the very entries that gate_part gives it.
FRESHET_INLINE void clear_input_adjoint(const Operands<Real>& operands, int atom, int width) {
  for (int i = lane(); i < width && !operands.accumulate; i += kWarp) operands.input_adjoint[atom][i] = 0;
}

FRESHET_INLINE void seed(const Operands<Real>& operands, int atom) {
  operands.output[atom][lane()] = lane() > 0 ? 0 : operands.seeds ? Real(operands.seeds[atom]) : 1;
}

template <bool Backward>
FRESHET_INLINE void normalise(const Operands<Real>& operands, int atom, Real offset, Real slope, int width) {
  const Real scale = 1 / (offset + slope * *operands.divisor[atom]);
  const Real* __restrict__ from = Backward ? operands.output_adjoint[atom] : operands.input[atom];
  const Real* __restrict__ output = operands.output[atom];
  Real* __restrict__ to = Backward ? operands.input_adjoint[atom] : operands.output[atom];
  Real sum = 0;
#pragma unroll 4
  for (int i = 4 * lane(); i < width; i += 4 * kWarp) {
    const Pack<4> values = Pack<4>::load(from + i), outputs = Backward ? Pack<4>::load(output + i) : Pack<4>{};
    Pack<4> result = operands.accumulate ? Pack<4>::load(to + i) : Pack<4>{};
    for (int v = 0; v < 4; ++v) {
      result.of[v] += scale * values.of[v];
      sum += values.of[v] * outputs.of[v];
    }
    result.store(to + i);
  }
  if constexpr (Backward) {
    const Real adjoint = -slope * scale * warp_sum(sum);
    write(operands.divisor_adjoint[atom][lane()], lane() == 0 ? adjoint : 0, operands.accumulate_divisor);
  }
}

template <bool Backward>
FRESHET_INLINE void sum_pairs(const Operands<Real>& operands, int atom) {
  const Edges<Real>& edges = operands.edges;
  Real sum = 0;
  for (Offset e = edges.starts[atom] + lane(); e < edges.starts[atom] + edges.counts[atom]; e += kWarp) {
    const Sloped<Real> term = pair_term(operands, atom, e);
    sum += term.value;
    if constexpr (Backward) edges.adjoints[e].length += *operands.output_adjoint[atom] * term.slope;
  }
  if constexpr (!Backward) {
    sum = warp_sum(sum);
    operands.output[atom][lane()] = lane() == 0 ? sum : 0;
  }
}

}  // namespace freshet::cuda
