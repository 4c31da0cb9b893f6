#pragma once

#include "math/rms_norm.hpp"
#include "model/operators/interface.hpp"

namespace freshet {

struct RmsNorm : RowTraits {
  using Body = RmsNormRow;
  static constexpr const char *kKind = "RmsNorm", *kBody = "RmsNormRow", *kHeader = "math/rms_norm.hpp";

  Tensor block_weights;
  double epsilon;

  explicit RmsNorm(const Fields& fields)
      : block_weights(fields.tensor("block_weights", {int(fields.output().size())})),
        epsilon(fields.number("epsilon")) {
    require(fields.input("input") == fields.output(), "a norm's values do not match");
    require(epsilon > 0, "a norm's epsilon is not positive");
    for (const double weight : block_weights.values) require(weight >= 0, "a norm's weight is negative");
  }

  std::vector<double> entry_weights(const Blocks& blocks) const {
    std::vector<double> weights;
    for (size_t b = 0; b < blocks.size(); ++b) {
      weights.insert(weights.end(), blocks[b].components() * blocks[b].channels, block_weights.values[b]);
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
