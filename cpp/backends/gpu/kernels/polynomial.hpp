// The symmetric contraction: a thread holds one channel of one atom. The terms themselves are generated.
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"

namespace freshet::cuda {

template <class Terms, bool Backward>
FRESHET_INLINE void contract(const Operands<Real>& operands, int atom) {
  const int panel = blockIdx.y, channel = panel * kWarp + lane();
  const Real* weights =
      operands.weights + (Offset(operands.species[atom]) * Terms::kChannels + panel * kWarp) * Terms::kCount + lane();
  Real input[Terms::kInputs], output[Terms::kOutputs] = {};
  FRESHET_UNROLL
  for (int i = 0; i < Terms::kInputs; ++i) input[i] = operands.inputs[0][atom][i * Terms::kChannels + channel];
  Real scale = 1;
  if constexpr (Terms::kDivides) {
    scale = 1 / (Real(Terms::kOffset) + Real(Terms::kSlope) * *operands.inputs[1][atom]);
    FRESHET_UNROLL
    for (int i = 0; i < Terms::kInputs; ++i) input[i] *= scale;
  }
  if constexpr (Backward) {
    Real adjoint[Terms::kInputs] = {};
    FRESHET_UNROLL
    for (int o = 0; o < Terms::kOutputs; ++o) output[o] = operands.output_adjoint[atom][o * Terms::kChannels + channel];
    Terms::backward(weights, input, output, adjoint);
    Real along = 0;
    FRESHET_UNROLL
    for (int i = 0; i < Terms::kInputs; ++i) {
      along += adjoint[i] * input[i];
      write(operands.input_adjoints[0][atom][i * Terms::kChannels + channel], scale * adjoint[i],
            operands.accumulate[0]);
    }
    if constexpr (Terms::kDivides) {
      along = warp_sum(along);
      if (lane() == 0) operands.input_adjoints[1][atom][panel] = -Real(Terms::kSlope) * scale * along;
    }
  } else {
    Terms::forward(weights, input, output);
    FRESHET_UNROLL
    for (int o = 0; o < Terms::kOutputs; ++o) operands.output[atom][o * Terms::kChannels + channel] = output[o];
  }
}

}  // namespace freshet::cuda
