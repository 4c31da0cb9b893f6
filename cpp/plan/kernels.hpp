// Describes each operator's kernel, given the padded blocks of the model's values.
#pragma once

#include <functional>

#include "plan/program.hpp"

namespace freshet {

using Layouts = std::vector<Blocks>;

// The terms of `op` that read `input`, which is -1 for none.
Map describe_map(const Linear& op, int input, bool with_biases, const Layouts& layouts);
Map describe_adjoint_map(const Linear& op, int input, const Layouts& layouts);
Convolution describe(const Convolve& op, const Linear* embedding, const Layouts& layouts, const Machine& machine);
RowKernel describe(const RowOperator& op, const Layouts& layouts);
Polynomial describe(const Contract& op, const Layouts& layouts);

Convolution::Path describe_path(const Tensor& coupling, int index, int output_offset);
int moments_of(const Convolution::Group& group);
// Adds a path to the first group of its source block that has room, or else to a new one.
void join_group(std::vector<Convolution::Group>& groups, const Block& source, int input_offset,
                const Convolution::Path& path, const std::function<bool(const Convolution::Group&)>& has_room);

}  // namespace freshet
