#pragma once

#include "math/activation.hpp"
#include "math/operands.hpp"

namespace freshet {

// Offsets into the rows of a gate's input and output. `source` is -1 for an activated scalar. With no `target`, it
// stands for a block that the gate does not read, whose adjoint is zero.
struct GatePart {
  static constexpr int kChannelsPerLane = 1;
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
    FRESHET_GPU_UNROLL
    for (int first = 0; first < channels; first += Lanes::kStep) {
      T *input = operands.inputs[0][row] + first + Lanes::first(),
        *output = operands.output[row] + first + Lanes::first();
      const V opening = T(scale) * Lanes::activate(activation, channels_at<V>(input + gate)).value;
      for (int m = 0; m < components; ++m) {
        channels_at<V>(output + target + m * channels) =
            source < 0 ? opening : opening * channels_at<V>(input + source + m * channels);
      }
    }
  }

  template <class Lanes, class T>
  FRESHET_INLINE void backward(const Operands<T>& operands, int row) const {
    using V = typename Lanes::Values;
    const bool accumulate = operands.accumulate[0];
    FRESHET_GPU_UNROLL
    for (int first = 0; first < channels; first += Lanes::kStep) {
      const int c = first + Lanes::first();
      T *input = operands.inputs[0][row] + c, *input_adjoint = operands.input_adjoints[0][row] + c;
      if (target < 0) {
        for (int m = 0; m < components; ++m)
          write(channels_at<V>(input_adjoint + source + m * channels), V{}, accumulate);
        continue;
      }
      const Sloped<V> opening = Lanes::activate(activation, channels_at<V>(input + gate));
      V sum{};
      for (int m = 0; m < components; ++m) {
        const V adjoint = T(scale) * channels_at<V>(operands.output_adjoint[row] + c + target + m * channels);
        sum += source < 0 ? adjoint : adjoint * channels_at<V>(input + source + m * channels);
        if (source >= 0)
          write(channels_at<V>(input_adjoint + source + m * channels), adjoint * opening.value, accumulate);
      }
      write(channels_at<V>(input_adjoint + gate), sum * opening.slope, accumulate);
    }
  }
};

}  // namespace freshet
