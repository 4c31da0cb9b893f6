#pragma once

#include "math/activation.hpp"
#include "math/operands.hpp"

namespace freshet {

// Offsets into the rows of a gate's input and output. `source` is -1 for an activated scalar. With no `target`, it
// stands for a block that the gate does not read, whose adjoint is zero.
struct GatePart {
  static constexpr int kChannelsPerLane = 4;
  int gate, source, target, channels, components;
  Activation activation;
  double scale;

  template <class Visit>
  FRESHET_INLINE void visit_fields(Visit visit) const {
    visit(gate, source, target, channels, components, activation, scale);
  }

  template <class Lanes, class T>
  FRESHET_INLINE void forward(const Operands<T>& operands, int row) const {
    using V = typename Lanes::Values;
    if (target < 0) return;
    const T* __restrict__ input = operands.inputs[0][row];
    T* __restrict__ output = operands.output[row];
    for (int c = Lanes::first(); c < channels; c += Lanes::kStep) {
      const V opening = T(scale) * Lanes::activate(activation, channels_at<const V>(input + gate + c)).value;
      FRESHET_GPU_UNROLL
      for (int m = 0; m < components; ++m) {
        const int i = m * channels + c;
        channels_at<V>(output + target + i) = source < 0 ? opening : opening * channels_at<const V>(input + source + i);
      }
    }
  }

  template <class Lanes, class T>
  FRESHET_INLINE void backward(const Operands<T>& operands, int row) const {
    using V = typename Lanes::Values;
    const bool accumulate = operands.accumulate[0];
    for (int c = Lanes::first(); c < channels; c += Lanes::kStep) {
      const T* __restrict__ input = operands.inputs[0][row] + c;
      const T* __restrict__ output_adjoint = operands.output_adjoint[row] + c;
      T* __restrict__ input_adjoint = operands.input_adjoints[0][row] + c;
      if (target < 0) {
        for (int m = 0; m < components; ++m)
          write(channels_at<V>(input_adjoint + source + m * channels), V{}, accumulate);
        continue;
      }
      const Sloped<V> opening = Lanes::activate(activation, channels_at<const V>(input + gate));
      V sum{};
      FRESHET_GPU_UNROLL
      for (int m = 0; m < components; ++m) {
        const V adjoint = T(scale) * channels_at<const V>(output_adjoint + target + m * channels);
        sum += source < 0 ? adjoint : adjoint * channels_at<const V>(input + source + m * channels);
        if (source >= 0)
          write(channels_at<V>(input_adjoint + source + m * channels), adjoint * opening.value, accumulate);
      }
      write(channels_at<V>(input_adjoint + gate), sum * opening.slope, accumulate);
    }
  }
};

}  // namespace freshet
