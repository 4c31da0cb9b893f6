#include "plan/frame_kernels.hpp"

#include <algorithm>

namespace freshet {
namespace {

using Kind = FrameKernel::Kind;

// One component of a block of edges. Its channels are `count` of those of its order, from `first` on.
struct Component {
  int m, first, count;
  int offset, channels;  // in the padded row
};

std::vector<Component> components_of(const Blocks& blocks, int panel) {
  const Blocks layout = padded(blocks, panel);
  std::vector<Component> result;
  int offset = 0;
  for (size_t b = 0; b < blocks.size(); ++b) {
    for (int m = -blocks[b].degree; m <= blocks[b].degree; ++m, offset += layout[b].channels) {
      result.push_back({m, order_offsets(blocks, std::abs(m))[b], blocks[b].channels, offset, layout[b].channels});
    }
  }
  return result;
}

// The part of the complex matrix that leads from one component to another.
Tensor piece_of(const So2Linear::Matrices& matrices, const Component& from, const Component& to) {
  const Tensor& matrix = (from.m == to.m ? matrices.real : matrices.imaginary)[std::abs(to.m)];
  const double sign = from.m < to.m ? -1 : 1;
  Tensor piece{{1, from.count, to.count}, std::vector<double>(size_t(from.count) * to.count)};
  for (int row = 0; row < from.count; ++row) {
    const double* entries = matrix.slice(from.first + row) + to.first;
    for (int column = 0; column < to.count; ++column)
      piece.values[size_t(row) * to.count + column] = sign * entries[column];
  }
  return piece;
}

}  // namespace

FrameKernel describe_frames(const Model& model, double power) {
  FrameKernel kernel{Kind::frames};
  kernel.degree = 1;  // which gives the frame's axes
  const auto cover = [&](int value) {
    for (const Block& block : model.values[value]) kernel.degree = std::max(kernel.degree, block.degree);
  };
  for (const Operator& op : model.operators) {
    if (const auto* rotate = std::get_if<Rotate>(&op)) cover(rotate->input);
    if (const auto* sum = std::get_if<FrameSum>(&op)) cover(sum->output);
  }
  kernel.cutoff = model.cutoff;
  kernel.power = power;
  kernel.weights = circle_points(kernel.degree);
  return kernel;
}

FrameKernel describe(const Gaussians& op, const Layouts& layouts) {
  FrameKernel kernel{Kind::gaussians, layouts[op.output][0].channels};
  kernel.sharpness = op.sharpness;
  kernel.weights = op.centres.values;
  kernel.weights.resize(kernel.channels);
  return kernel;
}

FrameKernel describe(const AddElements& op, const Layouts& layouts) {
  FrameKernel kernel{Kind::add_elements, layouts[op.output][0].channels};
  kernel.elements = &op;
  return kernel;
}

FrameKernel describe(const Rotate& op, const Layouts& layouts) {
  const Blocks &sources = layouts[op.input], &targets = layouts[op.output];
  const std::vector<int> of_atoms = block_offsets(sources), of_edges = block_offsets(targets);
  FrameKernel kernel{Kind::rotate, of_atoms.back()};
  for (size_t b = 0; b < targets.size(); ++b) {
    kernel.blocks.push_back(
        {sources[b / 2].degree, targets[b].degree, targets[b].channels, of_atoms[b / 2], of_edges[b], b % 2 == 0, {}});
  }
  for (int order = 0, offset = 0; order <= kMaxDegree; ++order) {
    for (FrameBlock& block : kernel.blocks) {
      if (block.order < order) continue;
      block.weight_offsets[order] = offset;
      offset += block.channels;
    }
  }
  return kernel;
}

FrameKernel describe(const FrameSum& op, const Layouts& layouts) {
  const Blocks &sources = layouts[op.input], &targets = layouts[op.output];
  const std::vector<int> of_atoms = block_offsets(targets), of_edges = block_offsets(sources);
  FrameKernel kernel{Kind::sum};
  for (size_t b = 0; b < targets.size(); ++b) {
    kernel.blocks.push_back(
        {targets[b].degree, sources[b].degree, targets[b].channels, of_atoms[b], of_edges[b], false, {}});
  }
  return kernel;
}

Map describe_so2_map(const Model& model, const So2Linear& op, bool transposed, int panel,
                     const So2Linear::Matrices* matrices, std::deque<Tensor>* pieces) {
  static const Tensor kEmpty{{1, 0, 0}, {}};
  const std::vector<Component> inputs = components_of(model.values[op.input], panel);
  const std::vector<Component> outputs = components_of(model.values[op.output], panel);
  Map map;
  map.so2 = &op;
  map.transposed = transposed;
  for (const Component& target : transposed ? inputs : outputs) {
    Map::Target own{target.offset, target.channels, 1, {}, {}};
    for (const Component& source : transposed ? outputs : inputs) {
      if (std::abs(source.m) != std::abs(target.m)) continue;
      const Component &from = transposed ? target : source, &to = transposed ? source : target;
      const Tensor& matrix = matrices ? pieces->emplace_back(piece_of(*matrices, from, to)) : kEmpty;
      own.sources.push_back(
          {source.offset, source.channels, map.reserve(matrix, size_t(source.channels) * own.channels)});
    }
    if (op.bias && !transposed && target.m == 0) {
      const auto first = op.bias->values.begin() + target.first;
      const Tensor& bias =
          matrices ? pieces->emplace_back(Tensor{{1, target.count}, {first, first + target.count}}) : kEmpty;
      own.biases.push_back(map.reserve(bias, own.channels));
    }
    map.targets.push_back(std::move(own));
  }
  return map;
}

}  // namespace freshet
