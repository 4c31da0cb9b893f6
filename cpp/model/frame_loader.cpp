#include "model/frame_loader.hpp"

#include <algorithm>

namespace freshet {
namespace {

constexpr int kAny = Container::kAny, kMaxRoutingWidth = 4096;

bool is_in_frame(const Block& of_edges, const Block& of_atoms) {
  return of_edges.channels == of_atoms.channels && of_edges.degree <= of_atoms.degree;
}

}  // namespace

Routing FrameLoader::routing(const Json& json) {
  Routing result{container_.take(json["elements"], {int(model_.elements.size()), kAny}),
                 json["extra_atoms"].number(),
                 {},
                 {},
                 {},
                 json["floor"].number()};
  require(result.extra_atoms >= 0, "the routing counts a negative number of atoms");
  int width = result.elements.shape[1];
  if (!json["state"].is_null()) result.state = container_.take(json["state"], {kAny, width});
  const std::vector<Json>&layers = json["layers"].array(16), &biases = json["biases"].array(17);
  require(biases.size() == layers.size() + 1, "the routing's biases do not match its layers");
  for (size_t layer = 0; layer < biases.size(); ++layer) {
    if (layer > 0) width = result.layers.emplace_back(container_.take(layers[layer - 1], {width, kAny})).shape[1];
    require(width > 0 && width <= kMaxRoutingWidth, "a layer of the routing is empty or wider than 4096");
    result.biases.push_back(container_.take(biases[layer], {width}));
  }
  return result;
}

std::optional<Operator> FrameLoader::read_operator(const Json& json, int output) {
  const std::string& kind = json["kind"].string();
  const auto in = [&](ValueDomain domain) {
    require(!model_.pair_basis, "it has both a pair basis and values in the edges' frames");
    require(model_.domains[output] == domain, "values of atoms, edges and structures are mixed up");
    return output;
  };
  if (kind == "Gaussians") return gaussians(json, in(ValueDomain::edge));
  if (kind == "AddElements") return add_elements(json, in(ValueDomain::edge));
  if (kind == "Rotate") return rotate(json, in(ValueDomain::edge));
  if (kind == "So2Linear") return so2_linear(json, in(ValueDomain::edge));
  if (kind == "FrameSum") return frame_sum(json, in(ValueDomain::atom));
  return std::nullopt;
}

int FrameLoader::scalar_channels(int value) const {
  const Blocks& blocks = model_.values[value];
  require(blocks.size() == 1 && blocks[0].degree == 0, "a value of edges is not one block of scalars");
  return blocks[0].channels;
}

Gaussians FrameLoader::gaussians(const Json& json, int output) {
  return {output, container_.take(json["centres"], {scalar_channels(output)}), json["sharpness"].positive()};
}

AddElements FrameLoader::add_elements(const Json& json, int output) {
  const int input = input_(json["input"], ValueDomain::edge), channels = scalar_channels(output);
  require(scalar_channels(input) == channels, "a layer on edges changes the number of channels");
  const auto rows = [&](const char* key) {
    return container_.take(json[key], {int(model_.elements.size()), channels});
  };
  return {output, input, rows("receivers"), rows("senders")};
}

Rotate FrameLoader::rotate(const Json& json, int output) {
  const Rotate result{output, input_(json["input"], ValueDomain::atom), input_(json["weights"], ValueDomain::edge)};
  const Blocks &sources = model_.values[result.input], &targets = model_.values[output];
  require(targets.size() == 2 * sources.size(), "a rotation's blocks do not match");
  for (size_t b = 0; b < targets.size(); ++b) {
    require(is_in_frame(targets[b], sources[b / 2]), "a rotation's blocks do not match");
  }
  Blocks weights;
  for (int order = 0; order <= highest_degree(targets); ++order) {
    for (const Block& block : targets) {
      if (block.degree >= order) weights.push_back({block.channels, 0});
    }
  }
  require(model_.values[result.weights] == weights, "a rotation's weights do not match its output");
  return result;
}

So2Linear FrameLoader::so2_linear(const Json& json, int output) {
  So2Linear result{output, input_(json["input"], ValueDomain::edge), {}, {}, {}};
  const Blocks &sources = model_.values[result.input], &targets = model_.values[output];
  const size_t highest = std::min(highest_degree(sources), highest_degree(targets));
  const std::vector<Json>&real = json["real"].array(16), &imaginary = json["imaginary"].array(16);
  require(real.size() == highest + 1 && imaginary.size() == highest, "an SO(2) map's matrices do not match its orders");
  const auto matrices = [&](const Json& name, int order) {
    StoredTensor tensor =
        container_.locate(name, {kAny, order_offsets(sources, order).back(), order_offsets(targets, order).back()});
    require(tensor.shape[0] == 1 || (model_.routing && tensor.shape[0] == model_.routing->experts()),
            "an SO(2) map does not match the routing's experts");
    auto experts = std::make_shared<const ExpertMatrices>(std::move(tensor));
    if (!experts->is_finite()) fail_not_finite(name);
    return experts;
  };
  for (int order = 0; order <= int(highest); ++order) {
    result.real.push_back(matrices(real[order], order));
    if (order > 0) result.imaginary.push_back(matrices(imaginary[order - 1], order));
  }
  if (!json["bias"].is_null()) result.bias = container_.take(json["bias"], {order_offsets(targets, 0).back()});
  return result;
}

FrameSum FrameLoader::frame_sum(const Json& json, int output) {
  const FrameSum result{output, input_(json["input"], ValueDomain::edge), json["power"].number()};
  require(result.power >= 1 && result.power <= 100, "an envelope's power is not between 1 and 100");
  const Blocks &sources = model_.values[result.input], &targets = model_.values[output];
  require(std::equal(sources.begin(), sources.end(), targets.begin(), targets.end(), is_in_frame),
          "a rotation's blocks do not match");
  return result;
}

void check_frames(const Model& model) {
  if (model.routing && model.routing->state) {
    require(model.charge_and_spin() && model.charge_and_spin()->channels == model.routing->state->shape[0],
            "the routing does not match the charge and spin");
  }
  // A stage reads its neighbours' rows of a value just after the stage that writes it, which holds for only one value.
  std::vector<int> rotated(model.values.size(), -1);
  const auto inherit = [&](int output, int source) {
    require(source < 0 || rotated[output] < 0 || rotated[output] == source, "a value of edges rotates several values");
    rotated[output] = std::max(rotated[output], source);
  };
  for (const Operator& op : model.operators) {
    const int output = std::visit([](const auto& each) { return each.output; }, op);
    if (!model.on_edges(output)) continue;
    for (const int input : inputs_of(op)) {
      inherit(output, std::holds_alternative<Rotate>(op) && !model.on_edges(input) ? input : rotated[input]);
    }
  }
}

}  // namespace freshet
