#include "model/pair_loader.hpp"

namespace freshet {
namespace {

constexpr int kAny = Container::kAny;

int radial_width(int width) {
  require(width > 0 && width <= 1024, "a radial layer is empty or wider than 1024");
  return width;
}

double envelope_power(const Json& json) {
  require(json.number() >= 1 && json.number() <= 100, "an envelope's power is not between 1 and 100");
  return json.number();
}

}  // namespace

Activation activation_of(const Json& json) {
  static const std::map<std::string, Activation> known{
      {"identity", Activation::identity}, {"silu", Activation::silu}, {"tanh", Activation::tanh},
      {"sigmoid", Activation::sigmoid},   {"ssp", Activation::ssp},   {"abs", Activation::abs},
      {"gelu", Activation::gelu},         {"mish", Activation::mish}};
  const auto found = known.find(json.string());
  require(found != known.end(), "an activation is unknown");
  return found->second;
}

Radial PairLoader::radial(const Json& json, int outputs) {
  Radial result;
  result.cutoff = cutoff_;
  result.frequencies = container_.take(json["frequencies"], {kAny});
  const Json& envelope = json["envelope"];
  if (envelope["kind"].string() == "XplorEnvelope") {
    result.envelope = Radial::Envelope::xplor;
    result.onset = envelope["onset"].number();
    require(result.onset >= 0, "an envelope's onset is negative");
    if (result.onset >= cutoff_) {
      // The envelope is 1 on every edge. It falls where none reaches, which keeps the tables smooth.
      result.onset = cutoff_;
      result.cutoff = 1.1 * cutoff_;
    }
  } else {
    require(envelope["kind"].string() == "PolynomialEnvelope", "an envelope is unknown");
    result.envelope = Radial::Envelope::polynomial;
    result.power = envelope_power(envelope["power"]);
  }
  result.envelope_last = json["envelope_last"].boolean();
  if (!json["transform"].is_null()) result.transform = transform(json["transform"], result.envelope);
  result.activation = activation_of(json["activation"]);
  int width = result.frequencies.shape[0];
  for (const Json& layer : json["layers"].array(16)) {
    result.layers.push_back(container_.take(layer, {radial_width(width), kAny}));
    width = result.layers.back().shape[1];
  }
  require(!result.layers.empty() && width == outputs, "a radial network has the wrong number of outputs");
  if (json["kind"].string() == "PairRadial") {
    result.pair_network = pair_network(json, result.layers);
  } else {
    require(json["kind"].string() == "Radial", "a radial network is unknown");
  }
  return result;
}

PairNetwork PairLoader::pair_network(const Json& json, std::vector<Tensor>& layers) {
  const std::vector<Json>& norms = json["norms"].array(16);
  require(!norms.empty() && norms.size() + 1 == layers.size(), "a radial network's norms do not match its layers");
  const auto by_element = [&](const Json& name) { return container_.take(name, {elements_, layers.front().shape[1]}); };
  PairNetwork result{by_element(json["receivers"]), by_element(json["senders"]), {}};
  for (size_t layer = 0; layer < norms.size(); ++layer) {
    const auto vector = [&](const char* key) { return container_.take(norms[layer][key], {layers[layer].shape[1]}); };
    result.norms.push_back({vector("bias"), vector("gain"), vector("shift"), norms[layer]["epsilon"].positive()});
  }
  Tensor& last = layers.back();
  const Tensor bias = container_.take(json["last_bias"], {last.shape[1]});
  last.values.insert(last.values.end(), bias.values.begin(), bias.values.end());
  ++last.shape[0];
  return result;
}

PairTransform PairLoader::transform(const Json& json, Radial::Envelope envelope) {
  if (json["kind"].string() == "Agnesi") {
    return {PairTransform::Kind::agnesi, pair_lengths(json["lengths"]), json["a"].positive(), json["q"].positive(),
            json["p"].positive()};
  }
  require(json["kind"].string() == "PairCutoffs", "a distance transform is unknown");
  require(envelope == Radial::Envelope::polynomial, "cutoffs for each pair need a polynomial envelope");
  return {PairTransform::Kind::cutoffs, pair_cutoffs(json["lengths"])};
}

Tensor PairLoader::pair_cutoffs(const Json& name) {
  Tensor lengths = pair_lengths(name);
  for (const double length : lengths.values) require(length <= cutoff_, "a pair's cutoff exceeds the model's");
  return lengths;
}

PairBasis PairLoader::pair_basis(const Json& json) {
  PairBasis result{pair_cutoffs(json["cutoffs"]), {}, {}, activation_of(json["activation"]), 0};
  const Json& embedding = json["embedding"];
  if (embedding["kind"].string() == "BesselPairs") {
    Tensor frequencies = container_.take(embedding["frequencies"], {kAny});
    Tensor receivers = container_.take(embedding["receivers"], {elements_, radial_width(frequencies.shape[0]), kAny});
    result.functions = radial_width(receivers.shape[2]);
    Tensor senders = container_.take(embedding["senders"], {elements_, frequencies.shape[0], result.functions});
    result.embedding = PairBasis::Bessels{std::move(frequencies), envelope_power(embedding["power"]),
                                          std::move(receivers), std::move(senders)};
  } else {
    require(embedding["kind"].string() == "BumpPairs", "an embedding of pairs is unknown");
    Tensor starts = container_.take(embedding["starts"], {kAny});
    Tensor weights =
        container_.take(embedding["weights"], {elements_ * elements_, radial_width(starts.shape[0]), kAny});
    result.functions = radial_width(weights.shape[2]);
    result.embedding = PairBasis::Bumps{std::move(starts), embedding["width"].positive(), std::move(weights)};
  }
  for (const Json& layer : json["layers"].array(16)) {
    result.layers.push_back(container_.take(layer, {result.functions, kAny}));
    result.functions = radial_width(result.layers.back().shape[1]);
  }
  return result;
}

Repulsion PairLoader::repulsion(const Json& json, int output) {
  return {output,
          per_pair(json["strength"]),
          pair_lengths(json["length"]),
          pair_lengths(json["reach"]),
          container_.take(json["coefficients"], {4}),
          container_.take(json["exponents"], {4}),
          envelope_power(json["power"])};
}

Dispersion PairLoader::dispersion(const Json& json) {
  require(json["cutoff"].number() <= 100 && json["coordination_cutoff"].number() <= 100, "a cutoff is above 100 A");
  return {json["zero_damping"].boolean(),
          json["cutoff"].positive(),
          json["coordination_cutoff"].positive(),
          per_pair(json["bonds"]),
          container_.take(json["references"], {elements_, kReferences}),
          container_.take(json["c6"], {elements_, elements_, kReferences * kReferences}),
          container_.take(json["weights"], {elements_, elements_, 2}),
          container_.take(json["radii"], {elements_, elements_, 2})};
}

Tensor PairLoader::per_pair(const Json& name) { return container_.take(name, {elements_, elements_}); }

Tensor PairLoader::pair_lengths(const Json& name) {
  Tensor tensor = per_pair(name);
  for (const double length : tensor.values) require(length > 0, "a pair's length is not positive");
  return tensor;
}

}  // namespace freshet
