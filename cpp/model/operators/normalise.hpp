#pragma once

#include "math/normalise.hpp"
#include "model/operators/interface.hpp"

namespace freshet {

struct Normalise : RowTraits {
  using Body = NormaliseRow;
  static constexpr const char *kKind = "Normalise", *kBody = "NormaliseRow", *kHeader = "math/normalise.hpp";
  // The next step's adjoint keeps the output anyway.
  static constexpr bool kAdjointReadsOutput = true;

  double offset, slope;

  explicit Normalise(const Fields& fields) : offset(fields.number("offset")), slope(fields.number("slope")) {
    require(fields.input("input") == fields.output(), "a normalisation's values do not match");
    require(fields.input("divisor") == Blocks{{1, 0}}, "a value is not a single scalar");
  }

  void reference(const RowLayouts& layouts, const ReferenceRow* inputs, ReferenceRow out, bool backward) const {
    const ReferenceRow in = inputs[0], divisor = inputs[1];
    const double denominator = offset + slope * *divisor.value;
    for (int i = 0, width = block_offsets(layouts.output).back(); i < width; ++i) {
      if (backward) {
        in.adjoint[i] += out.adjoint[i] / denominator;
        *divisor.adjoint -= out.adjoint[i] * in.value[i] * slope / (denominator * denominator);
      } else {
        out.value[i] = in.value[i] / denominator;
      }
    }
  }

  RowPlan<Body> plan(const RowLayouts& layouts) const {
    return {{{block_offsets(layouts.output).back(), offset, slope}}};
  }
};

}  // namespace freshet
