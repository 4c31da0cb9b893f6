#pragma once

#include "math/operands.hpp"

namespace freshet {

// Copies the input, or with `of_state` the value of the atom's charge and spin, which has no adjoint.
struct CopyRow {
  static constexpr int kChannelsPerLane = 4;
  int width;
  bool of_state;

  template <class Lanes, class T>
  FRESHET_INLINE void forward(const Operands<T>& operands, int atom) const {
    using V = typename Lanes::Values;
    const StateRows<T>& states = operands.states;
    const T* from =
        of_state ? states.rows + Offset(states.state_of[states.structure_of[atom]]) * width : operands.inputs[0][atom];
    for (int i = Lanes::first(); i < width; i += Lanes::kStep) {
      channels_at<V>(operands.output[atom] + i) = channels_at<const V>(from + i);
    }
  }

  template <class Lanes, class T>
  FRESHET_INLINE void backward(const Operands<T>& operands, int atom) const {
    using V = typename Lanes::Values;
    for (int i = Lanes::first(); i < width; i += Lanes::kStep) {
      write(channels_at<V>(operands.input_adjoints[0][atom] + i), channels_at<V>(operands.output_adjoint[atom] + i),
            operands.accumulate[0]);
    }
  }
};

}  // namespace freshet
