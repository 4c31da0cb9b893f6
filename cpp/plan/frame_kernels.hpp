// The kernels of the operators on values in the edges' frames.
#pragma once

#include <deque>

#include "plan/kernels.hpp"

namespace freshet {

FrameKernel describe_frames(const Model& model, double power);
FrameKernel describe(const Gaussians& op, const Layouts& layouts);
FrameKernel describe(const AddElements& op, const Layouts& layouts);
FrameKernel describe(const Rotate& op, const Layouts& layouts);
FrameKernel describe(const FrameSum& op, const Layouts& layouts);

// One for each block of the map's input, whose gates are yet to be set, and then one for its bias if it has any.
std::vector<MomentBlock> moment_blocks(const So2Linear& op, const Blocks& layout, int degree, int panel);

// Which of an So2Linear's maps is meant.
struct So2Use {
  const So2Linear& op;
  const FrameSum* sum;  // as a Map's
  bool transposed;
};

// An SO(2) map is a plain one between single components, or from the blocks of moments. Its weights are empty unless it
// is given the `matrices` of one mixture, whose pieces it adds to `pieces` and then points to.
Map describe_so2_map(const Model& model, So2Use use, int panel, const So2Linear::Matrices* matrices = nullptr,
                     std::deque<Tensor>* pieces = nullptr);

}  // namespace freshet
