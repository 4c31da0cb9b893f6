// Describes each operator's kernel, given the padded blocks of the model's values.
#pragma once

#include "plan/program.hpp"

namespace freshet {

using Layouts = std::vector<Blocks>;

// The terms of `op` that read `input`, which is -1 for none.
Map describe_map(const Linear& op, int input, bool with_biases, const Layouts& layouts);
Map describe_adjoint_map(const Linear& op, int input, const Layouts& layouts);
Convolution describe(const Convolve& op, const Linear* embedding, const Layouts& layouts, const Machine& machine);
Gating describe(const Gate& op, const Layouts& layouts);
Polynomial describe(const Contract& op, const Layouts& layouts);

}  // namespace freshet
