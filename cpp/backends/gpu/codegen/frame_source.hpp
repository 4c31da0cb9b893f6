// The GPU's source for the operators on values in the edges' frames. See kernels/frames.hpp.
#pragma once

#include <numeric>

#include "backends/gpu/codegen/source.hpp"
#include "backends/gpu/kernels/arguments.hpp"
#include "plan/program.hpp"

namespace freshet::cuda {

// Whether each edge has a warp, and not each receiver.
inline bool goes_by_edges(const FrameKernel& kernel, bool backward) {
  using Kind = FrameKernel::Kind;
  return kernel.kind != Kind::list && kernel.kind != Kind::frames && (kernel.kind != Kind::sum || backward);
}

inline int slices_of(const FrameKernel& kernel, bool backward) {
  if (kernel.kind == FrameKernel::Kind::frames) return kEdgeShares;
  if (kernel.kind != FrameKernel::Kind::sum || backward) return 1;
  return std::accumulate(kernel.blocks.begin(), kernel.blocks.end(), 0,
                         [](int sum, const FrameBlock& block) { return sum + block.channels / kWarp; });
}

inline std::string literal(const FrameBlock& block) {
  std::vector<std::string> offsets;
  for (const int offset : block.weight_offsets) offsets.push_back(text(offset));
  return text("FrameBlock{", block.degree, ", ", block.order, ", ", block.channels, ", ", block.atom_offset, ", ",
              block.edge_offset, ", ", block.of_sender, ", {", join(offsets, ", "), "}}");
}

// It may use `operands`, and `row` or `atom`.
inline std::string body_of(const FrameKernel& kernel, bool backward) {
  using Kind = FrameKernel::Kind;
  switch (kernel.kind) {
    case Kind::list:
      return backward ? "" : "list_edges(operands, atom);";
    case Kind::frames:
      return backward ? ""
                      : text("frames_of_receiver<", kernel.degree, ">(operands, atom, ", std::hexfloat, kernel.cutoff,
                             ", ", kernel.power, ");");
    case Kind::gaussians:
      return text("gaussians<kBackward>(operands, row, ", kernel.channels, ", ", std::hexfloat, kernel.sharpness, ");");
    case Kind::add_elements:
      return text("add_elements<kBackward, FrameLanes>(operands, row, ", kernel.channels, ");");
    case Kind::rotate:
    case Kind::sum:
      break;
  }
  const bool rotates = kernel.kind == Kind::rotate;
  std::vector<std::string> lines;
  if (backward) lines.push_back("PackedAdjoint adjoint;");
  int slice = 0;
  for (const FrameBlock& block : kernel.blocks) {
    const std::string own = literal(block);
    const int degree = block.degree;
    if (rotates) {
      lines.push_back(backward ? text("rotate_backward<", degree, ">(operands, row, ", own, ", adjoint);")
                               : text(own, ".rotate<", degree, ", FrameLanes>(operands, row);"));
    } else {
      lines.push_back(backward ? text(own, ".sum_backward<", degree, ", FrameLanes>(operands, row, adjoint);")
                               : text("sum_frames<", degree, ">(operands, atom, ", own, ", ", slice, ");"));
    }
    slice += block.channels / kWarp;
  }
  if (backward)
    lines.push_back(text("finish_edge(operands, row, operands.inputs[", rotates ? 2 : 1, "][row], adjoint);"));
  return join(lines, "\n  ");
}

}  // namespace freshet::cuda
