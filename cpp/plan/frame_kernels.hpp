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

// An SO(2) map is a plain one between single components. Its weights are empty unless it is given the `matrices` of one
// mixture, whose pieces it adds to `pieces` and then points to.
Map describe_so2_map(const Model& model, const So2Linear& op, bool transposed, int panel,
                     const So2Linear::Matrices* matrices = nullptr, std::deque<Tensor>* pieces = nullptr);

}  // namespace freshet
