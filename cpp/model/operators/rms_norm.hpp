#pragma once

#include "math/rms_norm.hpp"
#include "model/operators/interface.hpp"

namespace freshet {

struct RmsNorm : RowTraits {
  using Body = RmsNormRow;
  static constexpr const char *kKind = "RmsNorm", *kBody = "RmsNormRow", *kHeader = "math/rms_norm.hpp";

  Blocks blocks;
  Tensor block_weights;
  double epsilon;

  explicit RmsNorm(const Fields& fields)
      : blocks(fields.output()),
        block_weights(fields.tensor("block_weights", {int(blocks.size())})),
        epsilon(fields.number("epsilon")) {
    require(fields.input("input") == fields.output(), "a norm's values do not match");
    require(epsilon > 0, "a norm's epsilon is not positive");
    for (const double weight : block_weights.values) require(weight >= 0, "a norm's weight is negative");
  }

  // Padding gets no weight, since it need not be zero.
  std::vector<double> entry_weights(const Blocks& padded) const {
    std::vector<double> weights;
    for (size_t b = 0; b < blocks.size(); ++b) {
      for (int i = 0; i < padded[b].components() * padded[b].channels; ++i) {
        weights.push_back(i % padded[b].channels < blocks[b].channels ? block_weights.values[b] : 0);
      }
    }
    return weights;
  }

  void reference(const RowLayouts& layouts, const ReferenceRow* inputs, ReferenceRow out, bool backward) const {
    const ReferenceRow in = inputs[0];
    const std::vector<double> weights = entry_weights(layouts.output);
    double square = epsilon, product = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      square += weights[i] * in.value[i] * in.value[i];
      product += out.adjoint[i] * in.value[i];
    }
    for (size_t i = 0; i < weights.size(); ++i) {
      if (backward) {
        in.adjoint[i] += (out.adjoint[i] - weights[i] * in.value[i] * product / square) / sqrt(square);
      } else {
        out.value[i] = in.value[i] / sqrt(square);
      }
    }
  }

  RowPlan<Body> plan(const RowLayouts& layouts) const {
    return {{{block_offsets(layouts.output).back(), epsilon}}, entry_weights(layouts.output)};
  }
};

}  // namespace freshet
