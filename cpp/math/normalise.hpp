#pragma once

#include "math/operands.hpp"

namespace freshet {

struct NormaliseRow {
  static constexpr int kChannelsPerLane = 4;
  int width;
  double offset, slope;

  template <class Visit>
  FRESHET_INLINE void visit_fields(Visit visit) const {
    visit(width, offset, slope);
  }

  template <class T>
  FRESHET_INLINE T scale_of(const Operands<T>& operands, int row) const {
    return 1 / (T(offset) + T(slope) * *operands.inputs[1][row]);
  }

  template <class Lanes, class T>
  FRESHET_INLINE void forward(const Operands<T>& operands, int row) const {
    using V = typename Lanes::Values;
    const T scale = scale_of(operands, row);
    const T* __restrict__ input = operands.inputs[0][row];
    T* __restrict__ output = operands.output[row];
    FRESHET_GPU_UNROLL_4
    for (int i = Lanes::first(); i < width; i += Lanes::kStep) {
      channels_at<V>(output + i) = scale * channels_at<const V>(input + i);
    }
  }

  template <class Lanes, class T>
  FRESHET_INLINE void backward(const Operands<T>& operands, int row) const {
    using V = typename Lanes::Values;
    const T scale = scale_of(operands, row);
    const T* __restrict__ output = operands.output[row];
    const T* __restrict__ output_adjoint = operands.output_adjoint[row];
    T* __restrict__ input_adjoint = operands.input_adjoints[0][row];
    V sum{};
    FRESHET_GPU_UNROLL_4
    for (int i = Lanes::first(); i < width; i += Lanes::kStep) {
      const V adjoint = channels_at<const V>(output_adjoint + i), value = channels_at<const V>(output + i);
      sum += adjoint * value;
      write(channels_at<V>(input_adjoint + i), scale * adjoint, operands.accumulate[0]);
    }
    Lanes::write_scalar(operands.input_adjoints[1][row], -T(slope) * scale * Lanes::sum(sum), operands.accumulate[1]);
  }
};

}  // namespace freshet
