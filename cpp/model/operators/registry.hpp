// The row operators: those that make each row of their output from the same row of their inputs.
// See docs/internals/adding-an-operator.md.
#pragma once

#include <variant>

#include "model/operators/gate.hpp"
#include "model/operators/normalise.hpp"
#include "model/operators/reciprocal.hpp"
#include "model/operators/rms_norm.hpp"

namespace freshet {

using RowKinds = std::variant<Gate, Normalise, RmsNorm, Reciprocal>;

}  // namespace freshet
