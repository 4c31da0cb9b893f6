#include <algorithm>
#include <cmath>
#include <set>

#include "math/harmonics.hpp"
#include "model/elements.hpp"
#include "model/frame_loader.hpp"
#include "model/pair_loader.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

constexpr int kAny = Container::kAny;
constexpr int kMaxChannels = 4096, kMaxBlocks = 256, kMaxValues = 512, kMaxTerms = 4096, kMaxOrder = 8;
// These cost a file few bytes, or none, and the planner memory in proportion.
constexpr int64_t kMaxFeatures = 1 << 22, kMaxCoefficients = 1 << 26;

int index_into(const Json& json, size_t size) { return int(json.integer(0, int64_t(size) - 1)); }

int degree_of(const Json& json) {
  const int degree = int(json.integer(0, 1000));
  if (degree > kMaxDegree) {
    fail(FRESHET_BAD_MODEL, "The model has features of l = ", degree, ". Freshet runs models up to l = ", kMaxDegree,
         "; use the upstream package for this one.");
  }
  return degree;
}

int channels_of(const Json& json) {
  const int channels = int(json.integer(1, 1 << 30));
  if (channels > kMaxChannels) {
    fail(FRESHET_BAD_MODEL, "The model has a feature of ", channels, " channels. Freshet runs models with up to ",
         kMaxChannels, "; use the upstream package for this one.");
  }
  return channels;
}

int count_components(const Blocks& blocks, int channels) {
  int count = 0;
  for (const Block& block : blocks) {
    require(block.channels == channels, "a contraction's blocks differ in their channels");
    count += block.components();
  }
  return count;
}

// Null if the key is left out.
const Json* optional(const Json& object, std::string_view key) {
  for (const Json& member : object.members()) {
    if (member.key() == key) return &member;
  }
  return nullptr;
}

ValueDomain domain_of(const Json& block) {
  const std::string& kind = block["kind"].string();
  if (kind == "EdgeBlock") return ValueDomain::edge;
  if (kind == "StructureBlock") return ValueDomain::structure;
  require(kind == "Block", "a kind of block is unknown");
  return ValueDomain::atom;
}

bool suits_output(const std::string& name, const Blocks& blocks) {
  if (name == "charges") return blocks == Blocks{{1, 0}};
  if (name == "multipoles") return blocks == Blocks{{1, 0}} || blocks == Blocks{{1, 0}, {1, 1}};
  return name != "polarizabilities" || blocks == Blocks{{1, 0}, {1, 2}};
}

bool unit_is_assumed(const Json& graph) {
  if (const Json* flag = optional(graph, "unit_is_assumed")) return flag->boolean();
  // Files from release 0.1 have only a note.
  const std::vector<Json>& notes = graph["about"].members();
  return std::any_of(notes.begin(), notes.end(),
                     [](const Json& note) { return note.key() == "unit" && note.string() == "assumed to be eV"; });
}

}  // namespace

void require(bool condition, const char* problem) {
  if (!condition) fail_damaged_model(problem);
}

class Loader {
 public:
  template <class Source>
  explicit Loader(Source source) : container_(std::move(source)) {}

  Model load() && {
    const Json& graph = container_.graph();
    model_.cutoff = graph["cutoff"].positive();
    require(model_.cutoff <= 100, "its cutoff is above 100 A");
    for (const Json& number : graph["elements"].array(kLastElement + 1)) {
      model_.elements.push_back(int32_t(number.integer(0, kLastElement)));
    }
    require(element_count() > 0, "it has no elements");
    require(std::set(model_.elements.begin(), model_.elements.end()).size() == model_.elements.size(),
            "an element is listed twice");
    model_.offsets = container_.take(graph["offsets"], {element_count()});

    if (const Json* basis = optional(graph, "pair_basis")) model_.pair_basis = pairs().pair_basis(*basis);
    if (const Json* routing = optional(graph, "routing")) model_.routing = frames().routing(*routing);
    if (const Json* limits = optional(graph, "limits")) {
      const Json& most = (*limits)["most_neighbours"];
      if (!most.is_null()) model_.most_neighbours = int(most.integer(1, 1 << 30));
      model_.takes_lone_atoms = (*limits)["lone_atoms"].boolean();
    }
    if (const Json* state = optional(graph, "default_state")) {
      model_.default_state = {true, (*state)["charge"].number(), (*state)["spin"].number()};
    }

    int64_t features = 0;
    for (const Json& value : graph["values"].array(kMaxValues)) {
      Blocks& blocks = model_.values.emplace_back();
      ValueDomain& domain = model_.domains.emplace_back(ValueDomain::atom);
      for (const Json& block : value.array(kMaxBlocks)) {
        if (blocks.empty()) domain = domain_of(block);
        require(domain_of(block) == domain, "a value's blocks differ in their domain");
        blocks.push_back({channels_of(block["channels"]), degree_of(block["degree"])});
        features += blocks.back().channels * blocks.back().components();
      }
    }
    if (features > kMaxFeatures) fail_damaged_model("it has more than ", kMaxFeatures, " features for each atom");
    written_.resize(model_.values.size());
    for (const Json& json : graph["operators"].array(kMaxValues)) {
      // A term of the energy beside the graph, which the file lists after the operators.
      if (json["kind"].string() == "Dispersion") {
        require(!model_.dispersion, "it has dispersion twice");
        model_.dispersion = pairs().dispersion(json);
        continue;
      }
      const int output = index_into(json["output"], model_.values.size());
      require(!written_[output], "a value is written twice");
      require(!model_.values[output].empty(), "a value has no blocks");
      model_.operators.push_back(read_operator(json, output));
      written_[output] = true;
    }
    if (!graph["energy"].is_null()) model_.energy = scalar(input(graph["energy"]));
    if (const Json* outputs = optional(graph, "outputs")) {
      require(outputs->members().size() <= kMaxValues, "it has too many outputs");
      for (const Json& output : outputs->members()) {
        const int value = input(output);
        require(suits_output(output.key(), model_.values[value]), "an output does not have the blocks of its name");
        model_.outputs.push_back({output.key(), value, block_offsets(model_.values[value]).back()});
      }
    }
    require(model_.energy >= 0 || (!model_.outputs.empty() && !model_.dispersion), "it has no energy");
    check_frames(model_);
    model_.unit_is_assumed = unit_is_assumed(graph);
    return std::move(model_);
  }

 private:
  friend class Fields;

  int element_count() const { return int(model_.elements.size()); }
  PairLoader pairs() { return {container_, model_}; }
  FrameLoader frames() {
    return {container_, model_, [this](const Json& json, ValueDomain domain) { return input(json, domain); }};
  }

  int placed(int value, ValueDomain domain) const {
    require(model_.domains[value] == domain, "values of atoms, edges and structures are mixed up");
    return value;
  }

  int input(const Json& json, ValueDomain domain = ValueDomain::atom) const {
    const int value = index_into(json, model_.values.size());
    require(written_[value], "a value is read before it is written");
    return placed(value, domain);
  }

  int edge_scalars(int value) const {
    require(model_.pair_basis.has_value(), "it has values of edges, and no pair basis");
    const Blocks& blocks = model_.values[placed(value, ValueDomain::edge)];
    require(blocks.size() == 1 && blocks[0].degree == 0, "a value of edges is not one block of scalars");
    return value;
  }

  int scalar(int value) const {
    require(model_.values[value] == Blocks{{1, 0}}, "a value is not a single scalar");
    return value;
  }

  Tensor per_element(const Json& name, std::initializer_list<int> shape) {
    Tensor tensor = container_.take(name, shape);
    require(tensor.shape[0] == 1 || tensor.shape[0] == element_count(), "a weight does not match the elements");
    return tensor;
  }

  Operator read_operator(const Json& json, int output) {
    const std::string& kind = json["kind"].string();
    if (kind == "Linear") return linear(json, output);
    if (kind == "EdgeLayer") return edge_layer(json, edge_scalars(output));
    if (kind == "Project") return project(json, edge_scalars(output));
    if (kind == "StructureSum") return transfer(json, ValueDomain::atom, placed(output, ValueDomain::structure));
    if (kind == "ChargeAndSpin") return charge_and_spin(json, output);
    const auto of_atoms = [&] { return placed(output, ValueDomain::atom); };
    if (kind == "Broadcast") return transfer(json, ValueDomain::structure, of_atoms());
    if (kind == "Coulomb") return coulomb(json, of_atoms());
    if (kind == "Gather") return gather(json, of_atoms());
    if (kind == "Convolve") return convolve(json, of_atoms());
    if (kind == "Contract") return contract(json, of_atoms());
    if (kind == "Density") return Density{scalar(of_atoms()), pairs().radial(json["radial"], 1)};
    if (kind == "Repulsion") return pairs().repulsion(json, scalar(of_atoms()));
    if (std::optional<Operator> op = frames().read_operator(json, output)) return std::move(*op);
    return row_operator(json, output);
  }

  template <size_t Index = 0>
  RowOperator row_operator(const Json& json, int output) {
    if constexpr (Index == std::variant_size_v<RowKinds>) {
      fail_damaged_model("an operator is unknown");
    } else {
      using Kind = std::variant_alternative_t<Index, RowKinds>;
      if (json["kind"].string() != Kind::kKind) return row_operator<Index + 1>(json, output);
      std::vector<int> inputs;
      Kind kind(Fields(json, *this, output, inputs));
      return {output, std::move(inputs), std::move(kind)};
    }
  }

  Transfer transfer(const Json& json, ValueDomain from, int output) {
    const Transfer result{output, input(json["input"], from), from == ValueDomain::atom};
    require(model_.values[result.input] == model_.values[output], "a structure's value does not match its atoms'");
    return result;
  }

  Transfer coulomb(const Json& json, int output) {
    const Transfer result = transfer(json, ValueDomain::atom, output);
    const Blocks& blocks = model_.values[output];
    Coulomb& sum = model_.coulomb_sums[output];
    sum.degree = int(blocks.size()) - 1;
    sum.channels = blocks[0].channels;
    for (int degree = 0; degree <= sum.degree; ++degree) {
      require(degree <= kMaxMultipole && blocks[degree] == Block{sum.channels, degree},
              "a Coulomb sum's blocks are not charges, dipoles and quadrupoles");
    }
    sum.width = json["width"].positive();
    sum.wave_cutoff = json["wave_cutoff"].positive();
    require(sum.width >= 1e-3 && sum.width <= 1e3 && sum.wave_cutoff <= 1e3, "a Coulomb sum's lengths are absurd");
    const Tensor self_terms = container_.take(json["self_terms"], {sum.degree + 1});
    std::copy(self_terms.values.begin(), self_terms.values.end(), sum.self_terms);
    sum.corrects_slabs = json["corrects_slabs"].boolean();
    if (const Json& charges = json["point_charges"]; !charges.is_null()) {
      sum.point_charges = true;
      sum.step = charges["step"].positive();
      sum.softening = charges["softening"].number();
      require(sum.degree < 2 && sum.softening >= 0, "point charges have quadrupoles or a negative softening");
    }
    return result;
  }

  ChargeAndSpin charge_and_spin(const Json& json, int output) {
    const Blocks& blocks = model_.values[output];
    require(!model_.charge_and_spin(), "it reads the charge and spin twice");
    require(!model_.on_edges(output) && blocks.size() == 1 && blocks[0].degree == 0,
            "the charge and spin do not give one block of scalars");
    const int channels = blocks[0].channels;
    return {output, channels, state_function(json["charge"], channels), state_function(json["spin"], channels)};
  }

  ChargeAndSpin::Function state_function(const Json& json, int channels) {
    if (json.is_null()) return {};
    if (json["kind"].string() == "Lookup") {
      Tensor rows = container_.take(json["rows"], {kAny, channels});
      require(rows.shape[0] > 0, "a table of charges or spins is empty");
      return ChargeAndSpin::Lookup{int(json["first"].integer(-1'000'000, 1'000'000)), std::move(rows)};
    }
    require(json["kind"].string() == "Response", "a function of the charge or spin is unknown");
    const Tensor slopes = container_.take(json["slopes"], {kAny});
    const int hidden = slopes.shape[0];
    return ChargeAndSpin::Response{slopes, container_.take(json["offsets"], {hidden}),
                                   container_.take(json["weight"], {hidden, channels}),
                                   container_.take(json["bias"], {channels})};
  }

  // The number of degrees in a value of atoms that meets the harmonics, and this value of edges.
  int degrees_of(int value, int of_edges) const {
    const Blocks& blocks = model_.values[value];
    for (size_t degree = 0; degree < blocks.size(); ++degree) {
      require(blocks[degree] == Block{model_.values[of_edges][0].channels, int(degree)},
              "a value does not match the harmonics of its edges");
    }
    return int(blocks.size());
  }

  EdgeLayer edge_layer(const Json& json, int output) {
    EdgeLayer result{output, -1, {}, activation_of(json["activation"])};
    const Block& block = model_.values[output][0];
    if (!json["input"].is_null()) {
      result.input = edge_scalars(input(json["input"], ValueDomain::edge));
      require(model_.values[result.input][0] == block, "a layer on edges changes the number of channels");
    }
    if (!json["weight"].is_null()) {
      result.weight = container_.take(json["weight"], {model_.pair_basis->functions, block.channels});
    }
    return result;
  }

  Gather gather(const Json& json, int output) {
    const Gather result{output, edge_scalars(input(json["input"], ValueDomain::edge))};
    degrees_of(output, result.input);
    return result;
  }

  Project project(const Json& json, int output) {
    const int value = input(json["input"]), columns = degrees_of(value, output) * model_.values[output][0].channels;
    return {output, value, container_.take(json["weight"], {model_.pair_basis->functions, columns})};
  }

  Linear linear(const Json& json, int output) {
    Linear result{output, {}, {}};
    const Blocks& targets = model_.values[output];
    const ValueDomain domain = model_.domains[output];
    const auto weight = [&](const Json& item, std::initializer_list<int> shape) {
      Tensor tensor = per_element(item["weight"], shape);
      require(domain == ValueDomain::atom || tensor.shape[0] == 1,
              "a linear map on edges or structures depends on the element");
      return tensor;
    };
    for (const Json& term : json["terms"].array(kMaxTerms)) {
      const int value = input(term["input"], domain);
      const int source = index_into(term["source"], model_.values[value].size());
      const int target = index_into(term["target"], targets.size());
      const Block &from = model_.values[value][source], &to = targets[target];
      require(from.degree == to.degree, "a linear map mixes degrees");
      result.terms.push_back({value, source, target, weight(term, {kAny, from.channels, to.channels})});
    }
    for (const Json& bias : json["biases"].array(kMaxTerms)) {
      const int target = index_into(bias["target"], targets.size());
      require(targets[target].degree == 0, "a bias is not a scalar");
      require(domain != ValueDomain::edge || !model_.pair_basis, "a linear map on edges has a bias");
      result.biases.push_back({target, weight(bias, {kAny, targets[target].channels})});
    }
    return result;
  }

  Convolve convolve(const Json& json, int output) {
    Convolve result{output, input(json["input"]), {}, {}, json["solid_harmonics"].boolean()};
    const Blocks &sources = model_.values[result.input], &targets = model_.values[output];
    const std::vector<Json>& paths = json["paths"].array(kMaxBlocks);
    require(paths.size() == targets.size(), "a convolution's paths do not match its output");
    int weights = 0;
    for (size_t p = 0; p < paths.size(); ++p) {
      const int source = index_into(paths[p]["source"], sources.size());
      require(sources[source].channels == targets[p].channels, "a path changes the number of channels");
      Tensor coupling =
          container_.take(paths[p]["coupling"], {sources[source].components(), kAny, targets[p].components()});
      const int components = coupling.shape[1];
      require(components % 2 == 1 && components / 2 <= kMaxDegree, "a path's harmonic has no degree from 0 to 4");
      result.paths.push_back({source, components / 2, std::move(coupling)});
      weights += targets[p].channels;
    }
    result.radial = pairs().radial(json["radial"], weights);
    return result;
  }

  Contract contract(const Json& json, int output) {
    Contract result{output, input(json["input"]), {}, {}, {}};
    const int channels = model_.values[output][0].channels;
    const int inputs = count_components(model_.values[result.input], channels);
    const int outputs = count_components(model_.values[output], channels);
    const Tensor monomials = container_.take(json["monomials"], {kAny, kAny});
    const int count = monomials.shape[0], order = monomials.shape[1];
    coefficients_ += int64_t(count) * channels;
    require(count <= 200'000 && order <= kMaxOrder && coefficients_ <= kMaxCoefficients, "a contraction is too large");
    const Tensor targets = container_.take(json["targets"], {count});
    const auto component = [](double value, int limit) {
      require(value >= 0 && value < limit && value == std::floor(value), "a contraction's index is out of range");
      return int(value);
    };
    for (int t = 0; t < count; ++t) {
      Contract::Term term{component(targets.values[t], outputs), {}};
      for (int f = 0; f < order; ++f) {
        if (monomials.slice(t)[f] != -1) term.factors.push_back(component(monomials.slice(t)[f], inputs));
      }
      require(!term.factors.empty(), "a contraction has a constant term");
      std::sort(term.factors.begin(), term.factors.end());
      result.terms.push_back(std::move(term));
    }
    result.basis = container_.take(json["basis"], {count, kAny});
    result.weights = per_element(json["weights"], {kAny, result.basis.shape[1], channels});
    return result;
  }

  Container container_;
  Model model_;
  std::vector<bool> written_;
  int64_t coefficients_ = 0;  // of all contractions, for one element
};

const Blocks& Fields::output() const { return loader_.model_.values[output_]; }
bool Fields::is_null(const char* key) const { return json_[key].is_null(); }
double Fields::number(const char* key) const { return json_[key].number(); }
int Fields::index(const char* key, size_t size) const { return index_into(json_[key], size); }
Activation Fields::activation(const char* key) const { return activation_of(json_[key]); }

const Blocks& Fields::input(const char* key) const {
  const int value = loader_.input(json_[key], loader_.model_.domains[output_]);
  require(std::count(inputs_.begin(), inputs_.end(), value) == 0, "an operator reads a value twice");
  require(inputs_.size() < kMostInputs, "an operator has too many inputs");
  inputs_.push_back(value);
  return loader_.model_.values[value];
}

Tensor Fields::tensor(const char* key, std::initializer_list<int> shape) const {
  return loader_.container_.take(json_[key], shape);
}

std::vector<Fields> Fields::list(const char* key, size_t size) const {
  std::vector<Fields> items;
  for (const Json& item : json_[key].array(kMaxBlocks)) items.emplace_back(item, loader_, output_, inputs_);
  require(items.size() == size, "an operator's parts do not match its output");
  return items;
}

Model load_model(std::string_view content) { return Loader(content).load(); }

Model open_model(int descriptor) { return Loader(std::make_shared<OpenFile>(descriptor)).load(); }

}  // namespace freshet
