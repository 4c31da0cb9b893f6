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

// The weights of a map, which are cut from one mixture's matrices if there are any.
class Pieces {
 public:
  Pieces(const So2Linear& op, const So2Linear::Matrices* matrices, std::deque<Tensor>* store)
      : op_(op), matrices_(matrices), store_(store) {}

  // The part of the real or the imaginary matrix that leads from one component's channels to another's.
  const Tensor& between(const Component& from, const Component& to, bool imaginary, double sign) const {
    if (!matrices_) return kEmpty;
    const Tensor& matrix = (imaginary ? matrices_->imaginary : matrices_->real)[std::abs(to.m)];
    Tensor piece{{1, from.count, to.count}, std::vector<double>(size_t(from.count) * to.count)};
    for (int row = 0; row < from.count; ++row) {
      const double* entries = matrix.slice(from.first + row) + to.first;
      for (int column = 0; column < to.count; ++column)
        piece.values[size_t(row) * to.count + column] = sign * entries[column];
    }
    return store_->emplace_back(std::move(piece));
  }

  // As a bias, or as a matrix with one row.
  const Tensor& bias(const Component& to, bool as_matrix) const {
    if (!matrices_) return kEmpty;
    const auto first = op_.bias->values.begin() + to.first;
    return store_->emplace_back(
        Tensor{as_matrix ? std::vector{1, 1, to.count} : std::vector{1, to.count}, {first, first + to.count}});
  }

 private:
  inline static const Tensor kEmpty{{1, 0, 0}, {}};
  const So2Linear& op_;
  const So2Linear::Matrices* matrices_;
  std::deque<Tensor>* store_;
};

void add_source(Map& map, Map::Target& target, int offset, int channels, const Tensor& matrix) {
  target.sources.push_back({offset, channels, map.reserve(matrix, size_t(channels) * target.channels)});
}

void map_components(Map& map, const Model& model, int panel, const Pieces& pieces) {
  const std::vector<Component> inputs = components_of(model.values[map.so2->input], panel);
  const std::vector<Component> outputs = components_of(model.values[map.so2->output], panel);
  for (const Component& target : map.transposed ? inputs : outputs) {
    Map::Target own{target.offset, target.channels, 1, {}, {}};
    for (const Component& source : map.transposed ? outputs : inputs) {
      if (std::abs(source.m) != std::abs(target.m)) continue;
      const Component &from = map.transposed ? target : source, &to = map.transposed ? source : target;
      add_source(map, own, source.offset, source.channels,
                 pieces.between(from, to, from.m != to.m, from.m < to.m ? -1 : 1));
    }
    if (map.so2->bias && !map.transposed && target.m == 0)
      own.biases.push_back(map.reserve(pieces.bias(target, false), own.channels));
    map.targets.push_back(std::move(own));
  }
}

// The channels of a block that have an order.
Component channels_of(const Blocks& blocks, size_t block, int order) {
  return {order, order_offsets(blocks, order)[block], blocks[block].channels, 0, 0};
}

void map_moments(Map& map, const Model& model, int panel, const Pieces& pieces) {
  const Blocks &inputs = model.values[map.so2->input], &outputs = model.values[map.so2->output];
  const Blocks sums = padded(model.values[map.sum->output], panel);
  const std::vector<int> offsets = block_offsets(sums);
  const int degree = highest_degree(sums);
  for (size_t s = 0; s < sums.size() && !map.transposed; ++s)
    map.targets.push_back({offsets[s], sums[s].channels, sums[s].components(), {}, {}});
  const std::vector<MomentBlock> blocks = moment_blocks(*map.so2, padded(inputs, panel), degree, panel);
  for (size_t b = 0; b < blocks.size(); ++b) {
    const MomentBlock& block = blocks[b];
    for (int l = 0; l <= degree; ++l) {
      for (int m = -block.orders_in(l); m <= block.orders_in(l); ++m) {
        if (map.transposed) map.targets.push_back({block.offset_of(l, m), block.channels, 2 * l + 1, {}, {}});
        for (size_t s = 0; s < sums.size(); ++s) {
          if (sums[s].degree != l || outputs[s].degree < std::abs(m)) continue;
          const Component to = channels_of(outputs, s, std::abs(m));
          const Tensor& matrix =
              b < inputs.size() ? pieces.between(channels_of(inputs, b, to.m), to, m < 0, 1) : pieces.bias(to, true);
          map.transposed ? add_source(map, map.targets.back(), offsets[s], sums[s].channels, matrix)
                         : add_source(map, map.targets[s], block.offset_of(l, m), block.channels, matrix);
        }
      }
    }
  }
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

std::vector<MomentBlock> moment_blocks(const So2Linear& op, const Blocks& layout, int degree, int panel) {
  std::vector<MomentBlock> blocks;
  const auto add = [&](const Block& block) {
    const int offset = blocks.empty() ? 0 : blocks.back().end(degree);
    blocks.push_back({block.degree, block.channels, offset, -1, -1, Activation::identity, 1});
  };
  for (const Block& block : layout) add(block);
  if (op.bias) add({panel, 0});
  return blocks;
}

Map describe_so2_map(const Model& model, So2Use use, int panel, const So2Linear::Matrices* matrices,
                     std::deque<Tensor>* pieces) {
  Map map;
  map.so2 = &use.op;
  map.sum = use.sum;
  map.transposed = use.transposed;
  (use.sum ? map_moments : map_components)(map, model, panel, Pieces(use.op, matrices, pieces));
  return map;
}

}  // namespace freshet
