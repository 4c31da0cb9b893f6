// The GPU's source for the operators on values in the edges' frames. See kernels/frames.hpp.
#pragma once

#include <numeric>

#include "backends/gpu/codegen/source.hpp"
#include "backends/gpu/kernels/arguments.hpp"
#include "plan/frame_fusion.hpp"
#include "plan/weight_tiles.hpp"

namespace freshet::cuda {

// Whether each edge has a warp, and not each receiver.
inline bool goes_by_edges(const FrameKernel& kernel, bool backward) {
  using Kind = FrameKernel::Kind;
  if (kernel.kind == Kind::sum) return backward;
  return kernel.kind != Kind::list && kernel.kind != Kind::frames && kernel.kind != Kind::moments &&
         kernel.kind != Kind::network;
}

// 0 unless it has one block of kHopperThreads for each multiprocessor.
inline unsigned persistent_bytes(const FrameKernel& kernel, bool backward) {
  return kernel.weighting ? kRotationBytes : backward ? 0 : unsigned(network_tiles(kernel) * sizeof(WeightTile));
}

inline int slices_of(const MomentBlock& block, int degree) {
  return block.channels / (block.channels_per_lane(degree) * kWarp);
}

inline int moment_slices(const FrameKernel& kernel) {
  int slices = 0;
  for (const MomentBlock& block : kernel.moments) slices += slices_of(block, kernel.degree);
  return slices;
}

inline int slices_of(const FrameKernel& kernel, bool backward) {
  if (kernel.kind == FrameKernel::Kind::moments) return (backward ? kBlockWarps : 1) * moment_slices(kernel);
  if (kernel.kind == FrameKernel::Kind::frames || kernel.kind == FrameKernel::Kind::network) return kEdgeShares;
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

inline std::string moment_grid(const FrameKernel& kernel) {
  return text("MomentGrid<kBackward, ", moment_slices(kernel), ">");
}

// The function that gives a warp its atom, unless it goes by edges.
inline std::string atom_finder(const FrameKernel& kernel) {
  return kernel.kind == FrameKernel::Kind::moments ? moment_grid(kernel) + "::receiver" : "own_atom";
}

// What stores the result for the edge `row`, which is split if it has scales.
inline std::string row_of(const char* rows, int scales, const char* accumulate) {
  return scales ? text("SplitRow{operands.", rows, "[row], ", scales, "}")
                : text("PlainRow<Real>{operands.", rows, "[row], ", accumulate, "}");
}

// The slowest blocks start first.
inline std::string moments_body(const FrameKernel& kernel) {
  std::vector<std::string> lines;
  int slice = 0;
  for (int order = kernel.degree; order >= 0; --order) {
    for (const MomentBlock& block : kernel.moments) {
      if (block.order != order) continue;
      const int scales = block.gate < 0 ? 0 : kernel.scales[true];
      lines.push_back(text(moment_grid(kernel), "::run<", kernel.degree, ", ", block.channels_per_lane(kernel.degree),
                           ">(operands, atom, ", literal("MomentBlock", block), ", ", slice, ", [&](int row) { return ",
                           row_of("input_adjoints[0]", scales, "operands.accumulate[0]"), "; });"));
      slice += slices_of(block, kernel.degree);
    }
  }
  return join(lines, "\n  ");
}

inline std::string network_body(const FrameKernel& kernel) {
  const auto write = [](const NormedLayer& layer) { return literal("NormedLayer", layer); };
  return text("RadialNetwork<", weight_tiles(kernel.matrices[0]->shape[1]), ", ", kernel.layers.size(),
              ">(operands).run(", real(kernel.sharpness), ", {", join(kernel.layers, ", ", write), "}, ",
              kernel.scales[false], ");");
}

inline std::string rotation_body(const FrameKernel& kernel, bool backward) {
  const auto write = [](const FrameBlock& block) { return literal(block); };
  const auto degree = [](const FrameBlock& block) { return block.degree; };
  if (kernel.weighting) {
    return text("WeightedRotation<", backward, ", ", backward ? 0 : kernel.scales[false], ", ",
                join(kernel.blocks, ", ", degree), ">(operands).run({", join(kernel.blocks, ", ", write), "});");
  }
  const std::string store = backward ? row_of("input_adjoints[1]", kernel.scales[true], "operands.accumulate[1]")
                                     : row_of("output", kernel.scales[false], "false");
  std::vector<std::string> lines{
      "PackedAdjoint adjoint;",
      "const int receiver = operands.edge_rows.rows[row].receiver, sender = operands.edge_rows.rows[row].sender;"};
  for (const FrameBlock& block : kernel.blocks) {
    lines.push_back(text("rotate<", block.degree, ", kBackward>(operands, row, ",
                         block.of_sender ? "sender" : "receiver", ", ", literal(block), ", adjoint, ", store, ");"));
  }
  if (backward) lines.push_back("finish_edge(operands, row, operands.inputs[2][row], adjoint);");
  return join(lines, "\n  ");
}

inline std::string sum_body(const FrameKernel& kernel, bool backward) {
  std::vector<std::string> lines;
  if (backward) lines.push_back("PackedAdjoint adjoint;");
  int slice = 0;
  for (const FrameBlock& block : kernel.blocks) {
    lines.push_back(backward
                        ? text(literal(block), ".sum_backward<", block.degree, ", FrameLanes>(operands, row, adjoint);")
                        : text("sum_frames<", block.degree, ">(operands, atom, ", literal(block), ", ", slice, ");"));
    slice += block.channels / kWarp;
  }
  if (backward) lines.push_back("finish_edge(operands, row, operands.inputs[1][row], adjoint);");
  return join(lines, "\n  ");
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
    case Kind::normed_layer:
      return text(literal("NormedLayer", kernel.layers[0]), ".apply<kBackward, FrameLanes>(operands, row);");
    case Kind::network:
      return backward ? "radial_network_backward(operands, atom);" : network_body(kernel);
    case Kind::moments:
      return moments_body(kernel);
    case Kind::rotate:
      return rotation_body(kernel, backward);
    case Kind::sum:
      break;
  }
  return sum_body(kernel, backward);
}

}  // namespace freshet::cuda
