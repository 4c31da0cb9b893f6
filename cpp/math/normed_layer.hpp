// What a radial network does between two of its maps, in one step: it may add the two elements' rows, and then comes
// a norm, a gain and a shift for each channel, and the activation.
#pragma once

#include "math/activation.hpp"
#include "math/frames.hpp"

namespace freshet {

// The weights are each channel's share of the mean square, its gain and its shift, and then those of AddElements.
struct NormedLayer {
  static constexpr int kSharedRows = 3;
  int channels;
  bool adds_elements;
  double epsilon;
  Activation activation;
  double scale;

  template <class Visit>
  FRESHET_INLINE void visit_fields(Visit visit) const {
    visit(channels, adds_elements, epsilon, activation, scale);
  }

  template <bool Backward, class Lanes, class T>
  FRESHET_INLINE void apply(const Operands<T>& operands, int row) const {
    using V = typename Lanes::Values;
    const T *shares = operands.weights, *gains = shares + channels, *shifts = gains + channels;
    const ElementRows<T> elements =
        adds_elements ? ElementRows<T>(operands, row, shifts + channels, channels) : ElementRows<T>();
    const auto at = [](const T* address) { return channels_at<const V>(address); };
    const auto input = [&](int c) {
      const V x = at(operands.inputs[0][row] + c);
      return adds_elements ? x + at(elements.of_receiver + c) + at(elements.of_sender + c) : x;
    };
    const auto for_channels = [&](auto work) {
      FRESHET_GPU_UNROLL
      for (int first = 0; first < channels; first += Lanes::kStep) {
        if (first + Lanes::kStep <= channels || first + Lanes::first() < channels) work(first + Lanes::first());
      }
    };
    V squares{};
    for_channels([&](int c) { squares += at(shares + c) * input(c) * input(c); });
    const T square = T(epsilon) + Lanes::sum(squares), inverse = 1 / T(sqrt(square));
    const auto activated = [&](int c) {
      return Lanes::activate(activation, at(gains + c) * (inverse * input(c)) + at(shifts + c));
    };
    if constexpr (!Backward) {
      for_channels([&](int c) { channels_at<V>(operands.output[row] + c) = T(scale) * activated(c).value; });
    } else {
      const auto pull = [&](int c) {
        return T(scale) * activated(c).slope * at(gains + c) * at(operands.output_adjoint[row] + c);
      };
      // The last channels' are kept, which on a GPU are usually all.
      V products{}, last_pull{}, last_input{};
      for_channels([&](int c) { products += (last_pull = pull(c)) * (last_input = input(c)); });
      const T along = Lanes::sum(products) / square;
      for_channels([&](int c) {
        const bool kept = channels <= Lanes::kStep;
        const V adjoint = (kept ? last_pull : pull(c)) - along * (at(shares + c) * (kept ? last_input : input(c)));
        write(channels_at<V>(operands.input_adjoints[0][row] + c), inverse * adjoint, operands.accumulate[0]);
      });
    }
  }
};

}  // namespace freshet
