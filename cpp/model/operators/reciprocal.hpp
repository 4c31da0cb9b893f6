#pragma once

#include "math/reciprocal.hpp"
#include "model/operators/interface.hpp"

namespace freshet {

struct Reciprocal : RowTraits {
  using Body = ReciprocalRow;
  static constexpr const char *kKind = "Reciprocal", *kBody = "ReciprocalRow", *kHeader = "math/reciprocal.hpp";

  int channels;

  explicit Reciprocal(const Fields& fields) : channels(fields.output()[0].channels) {
    const Blocks scalars{{channels, 0}};
    require(fields.input("input") == scalars && fields.output() == scalars, "a reciprocal is not one block of scalars");
  }

  void reference(const RowLayouts&, const ReferenceRow* inputs, ReferenceRow out, bool backward) const {
    for (int c = 0; c < channels; ++c) {
      const double x = inputs[0].value[c];
      if (!backward) out.value[c] = x == 0 ? 1 : 1 / x;
      if (backward && x != 0) inputs[0].adjoint[c] -= out.adjoint[c] / (x * x);
    }
  }

  RowPlan<Body> plan(const RowLayouts& layouts) const { return {{{channels, layouts.output[0].channels}}}; }
};

}  // namespace freshet
