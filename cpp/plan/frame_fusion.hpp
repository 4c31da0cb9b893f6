// Chains of operators on values in the edges' frames that run as fewer steps. The reference back end runs them as
// they are written.
#pragma once

#include <functional>
#include <optional>

#include "plan/frame_kernels.hpp"

namespace freshet {

// The operator that writes a value of edges.
using WriterOf = std::function<const Operator*(int value)>;

// A step in place of a chain, and the value with which that began.
struct FusedChain {
  FrameKernel kernel;
  int input;
};

// For [AddElements,] RmsNorm, a diagonal Linear and a Gate of scalars. See math/normed_layer.hpp.
std::optional<FusedChain> fuse_normed_layer(const RowOperator& gate, const WriterOf& writer_of, const Model& model,
                                            const Layouts& layouts);

// For Gaussians, and Linears that each have a normed layer after them. Its input is -1, and its output has the last
// layer's values and then their slopes. Its weights are the centres, padded to whole tiles; each layer's rows, with
// its Linear's bias as a last one; the matrices' tiles; and the elements' rows.
std::optional<FusedChain> fuse_network(const RowOperator& gate, const WriterOf& writer_of, const Model& model,
                                       const Layouts& layouts);
size_t network_tiles(const FrameKernel& kernel);

// For a Rotate whose weights are a Linear of such a network, which is then the input that is returned.
std::optional<FusedChain> fuse_weighting(const Rotate& rotate, const WriterOf& writer_of, const Model& model,
                                         const Layouts& layouts);

// For Gate, So2Linear and FrameSum. The step gives the moments of math/frame_moments.hpp, and a map must follow.
std::optional<FusedChain> fuse_moments(const FrameSum& sum, const WriterOf& writer_of, const Layouts& layouts,
                                       int panel);

}  // namespace freshet
