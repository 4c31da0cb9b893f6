#include "plan/frame_fusion.hpp"

#include <algorithm>

#include "math/wide_weights.hpp"
#include "plan/weight_tiles.hpp"

namespace freshet {
namespace {

template <class Kind>
const Kind* row_operator(const Operator* op) {
  const auto* rows = std::get_if<RowOperator>(op);
  return rows ? std::get_if<Kind>(&rows->kind) : nullptr;
}

// With one matrix for all elements.
bool is_diagonal(const Linear& op) {
  if (op.terms.size() != 1) return false;
  const Tensor& weight = op.terms[0].weight;
  const size_t size = weight.shape[1];
  if (weight.values.size() != size * size || size_t(weight.shape[2]) != size) return false;
  for (size_t i = 0; i < weight.values.size(); ++i) {
    if (i % (size + 1) != 0 && weight.values[i] != 0) return false;
  }
  return std::all_of(op.biases.begin(), op.biases.end(),
                     [](const Linear::Bias& bias) { return bias.weight.shape[0] == 1; });
}

}  // namespace

std::optional<FusedChain> fuse_normed_layer(const RowOperator& last, const WriterOf& writer_of, const Model& model,
                                            const Layouts& layouts) {
  const auto is_scalars = [&](int value) { return layouts[value].size() == 1 && layouts[value][0].degree == 0; };
  const auto* gate = std::get_if<Gate>(&last.kind);
  if (model.pair_basis || !gate || !is_scalars(last.inputs[0])) return {};
  const auto* affine = std::get_if<Linear>(writer_of(last.inputs[0]));
  if (!affine || !is_diagonal(*affine) || !is_scalars(affine->terms[0].input)) return {};
  const Operator* norming = writer_of(affine->terms[0].input);
  const RmsNorm* norm = row_operator<RmsNorm>(norming);
  if (!norm) return {};

  FusedChain chain{{FrameKernel::Kind::normed_layer, layouts[last.output][0].channels}, inputs_of(*norming)[0]};
  FrameKernel& kernel = chain.kernel;
  kernel.elements = std::get_if<AddElements>(writer_of(chain.input));
  if (kernel.elements) chain.input = kernel.elements->input;
  kernel.layers = {
      {kernel.channels, kernel.elements != nullptr, norm->epsilon, gate->parts[0].activation, gate->parts[0].scale}};
  kernel.weights.resize(NormedLayer::kSharedRows * kernel.channels);
  double *shares = kernel.weights.data(), *gains = shares + kernel.channels, *shifts = gains + kernel.channels;
  const size_t channels = norm->blocks[0].channels;
  for (size_t c = 0; c < channels; ++c) {
    shares[c] = norm->block_weights.values[0];
    gains[c] = affine->terms[0].weight.values[c * (channels + 1)];
    for (const Linear::Bias& bias : affine->biases) shifts[c] += bias.weight.values[c];
  }
  return chain;
}

std::optional<FusedChain> fuse_network(const RowOperator& last, const WriterOf& writer_of, const Model& model,
                                       const Layouts& layouts) {
  // All their tiles must fit into shared memory.
  constexpr size_t kMostLayers = 3;
  FrameKernel network{FrameKernel::Kind::network, kNetworkWidth};
  for (const RowOperator* gate = &last; gate && network.layers.size() < kMostLayers && !network.elements;) {
    const std::optional<FusedChain> layer = fuse_normed_layer(*gate, writer_of, model, layouts);
    const auto* linear = layer ? std::get_if<Linear>(writer_of(layer->input)) : nullptr;
    if (!linear || linear->terms.size() != 1 || layer->kernel.channels != kNetworkWidth) return {};
    std::vector<double> rows = layer->kernel.weights, biases(kNetworkWidth);
    for (const Linear::Bias& bias : linear->biases)
      std::transform(bias.weight.values.begin(), bias.weight.values.end(), biases.begin(), biases.begin(), std::plus());
    rows.insert(rows.end(), biases.begin(), biases.end());
    network.weights.insert(network.weights.begin(), rows.begin(), rows.end());
    network.layers.insert(network.layers.begin(), layer->kernel.layers[0]);
    network.matrices.insert(network.matrices.begin(), &linear->terms[0].weight);
    network.elements = layer->kernel.elements;

    const Operator* before = writer_of(linear->terms[0].input);
    gate = std::get_if<RowOperator>(before);
    const auto* gaussians = std::get_if<Gaussians>(before);
    if (!gaussians || gaussians->centres.shape[0] > kNetworkWidth) continue;
    std::vector<double> centres = gaussians->centres.values;
    centres.resize(weight_tiles(int(centres.size())) * kWeightTileSide);
    network.weights.insert(network.weights.begin(), centres.begin(), centres.end());
    network.sharpness = gaussians->sharpness;
    return FusedChain{std::move(network), -1};
  }
  return {};
}

std::optional<FusedChain> fuse_weighting(const Rotate& rotate, const WriterOf& writer_of, const Model& model,
                                         const Layouts& layouts) {
  const auto* linear = std::get_if<Linear>(writer_of(rotate.weights));
  if (!linear || linear->terms.empty()) return {};
  FusedChain chain{describe(rotate, layouts), linear->terms[0].input};
  chain.kernel.weighting = linear;
  const auto reads_network = [&](const Linear::Term& term) { return term.input == chain.input; };
  // Higher degrees would not fit into the registers.
  const auto fits = [](const FrameBlock& block) {
    return block.order == block.degree && block.order < kMostPieceOrders && block.channels % kWideDepth == 0;
  };
  const auto* gate = std::get_if<RowOperator>(writer_of(chain.input));
  const bool fuses = gate && fuse_network(*gate, writer_of, model, layouts) &&
                     std::all_of(linear->terms.begin(), linear->terms.end(), reads_network) &&
                     std::all_of(chain.kernel.blocks.begin(), chain.kernel.blocks.end(), fits);
  return fuses ? std::optional(chain) : std::nullopt;
}

size_t network_tiles(const FrameKernel& kernel) {
  size_t tiles = 0;
  for (const Tensor* matrix : kernel.matrices) tiles += weight_tiles(matrix->shape[1]) * weight_tiles(matrix->shape[2]);
  return tiles;
}

std::optional<FusedChain> fuse_moments(const FrameSum& sum, const WriterOf& writer_of, const Layouts& layouts,
                                       int panel) {
  const auto* map = std::get_if<So2Linear>(writer_of(sum.input));
  const Operator* gating = map ? writer_of(map->input) : nullptr;
  const Gate* gate = row_operator<Gate>(gating);
  if (!gate || std::count(gate->used.begin(), gate->used.end(), false) > 0) return {};
  const int degree = highest_degree(layouts[sum.output]);
  if (degree == 0 || highest_degree(layouts[map->input]) > degree) return {};

  FusedChain chain{{FrameKernel::Kind::moments, 0, degree}, inputs_of(*gating)[0]};
  std::vector<MomentBlock>& blocks = chain.kernel.moments = moment_blocks(*map, layouts[map->input], degree, panel);
  const std::vector<int> offsets = block_offsets(layouts[chain.input]);
  for (size_t b = 0; b < gate->parts.size(); ++b) {
    const Gate::Part& part = gate->parts[b];
    blocks[b].gate = offsets[part.gate];
    blocks[b].source = part.source < 0 ? -1 : offsets[part.source];
    blocks[b].activation = part.activation;
    blocks[b].scale = part.scale;
  }
  return chain;
}

}  // namespace freshet
