#pragma once

#include "math/operands.hpp"

namespace freshet {

// operands.weights has each entry's weight in the sum of squares.
struct RmsNormRow {
  static constexpr int kChannelsPerLane = 4;
  int width;
  double epsilon;

  template <class Visit>
  FRESHET_INLINE void visit_fields(Visit visit) const {
    visit(width, epsilon);
  }

  template <class Lanes, class T>
  FRESHET_INLINE void forward(const Operands<T>& operands, int row) const {
    using V = typename Lanes::Values;
    const T* __restrict__ input = operands.inputs[0][row];
    T* __restrict__ output = operands.output[row];
    V squares{};
    FRESHET_GPU_UNROLL_4
    for (int i = Lanes::first(); i < width; i += Lanes::kStep) {
      const V x = channels_at<const V>(input + i);
      squares += channels_at<const V>(operands.weights + i) * x * x;
    }
    const T scale = 1 / T(sqrt(T(epsilon) + Lanes::sum(squares)));
    FRESHET_GPU_UNROLL_4
    for (int i = Lanes::first(); i < width; i += Lanes::kStep) {
      channels_at<V>(output + i) = scale * channels_at<const V>(input + i);
    }
  }

  template <class Lanes, class T>
  FRESHET_INLINE void backward(const Operands<T>& operands, int row) const {
    using V = typename Lanes::Values;
    const T* __restrict__ input = operands.inputs[0][row];
    const T* __restrict__ output_adjoint = operands.output_adjoint[row];
    T* __restrict__ input_adjoint = operands.input_adjoints[0][row];
    V squares{}, products{};
    FRESHET_GPU_UNROLL_4
    for (int i = Lanes::first(); i < width; i += Lanes::kStep) {
      const V x = channels_at<const V>(input + i);
      squares += channels_at<const V>(operands.weights + i) * x * x;
      products += channels_at<const V>(output_adjoint + i) * x;
    }
    const T square = T(epsilon) + Lanes::sum(squares), scale = 1 / T(sqrt(square));
    const T along = Lanes::sum(products) / square;
    FRESHET_GPU_UNROLL_4
    for (int i = Lanes::first(); i < width; i += Lanes::kStep) {
      const V weighted = channels_at<const V>(operands.weights + i) * channels_at<const V>(input + i);
      const V adjoint = scale * (channels_at<const V>(output_adjoint + i) - along * weighted);
      write(channels_at<V>(input_adjoint + i), adjoint, operands.accumulate[0]);
    }
  }
};

}  // namespace freshet
