// The validated model graph. src/freshet/graph defines what each operator computes.
#pragma once

#include <climits>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "math/activation.hpp"
#include "math/coulomb.hpp"
#include "math/repulsion.hpp"
#include "model/frames.hpp"
#include "model/operators/registry.hpp"
#include "model/state.hpp"

namespace freshet {

// A transform of the distance that depends on the two elements.
struct PairTransform {
  enum class Kind { agnesi, cutoffs };
  Kind kind;
  Tensor lengths;
  double a = 0, q = 0, p = 0;  // Agnesi's
};

// What a PairRadial adds to a plain network. The last layer's bias is a last row of that layer's matrix.
struct PairNetwork {
  struct Norm {
    Tensor bias, gain, shift;
    double epsilon;
  };
  Tensor receivers, senders;
  std::vector<Norm> norms;
};

struct Radial {
  enum class Envelope { polynomial, xplor };
  double cutoff;
  Tensor frequencies;
  Envelope envelope;
  double power = 0, onset = 0;
  bool envelope_last;
  std::optional<PairTransform> transform;
  std::optional<PairNetwork> pair_network;
  std::vector<Tensor> layers;
  Activation activation;
};

struct PairBasis {
  struct Bessels {
    Tensor frequencies;
    double power;
    Tensor receivers, senders;
  };
  struct Bumps {
    Tensor starts;
    double width;
    Tensor weights;
  };
  Tensor cutoffs;
  std::variant<Bessels, Bumps> embedding;
  std::vector<Tensor> layers;
  Activation activation;
  int functions;
};

struct Linear {
  struct Term {
    int input, source, target;
    Tensor weight;
  };
  struct Bias {
    int target;
    Tensor weight;
  };
  int output;
  std::vector<Term> terms;
  std::vector<Bias> biases;
};

struct Convolve {
  struct Path {
    int source, edge_degree;
    Tensor coupling;
  };
  int output, input;
  Radial radial;
  std::vector<Path> paths;
  bool solid_harmonics;
};

struct Contract {
  struct Term {
    int target;
    std::vector<int> factors;
  };
  int output, input;
  std::vector<Term> terms;
  Tensor basis, weights;

  // A term's coefficient in each channel.
  std::vector<double> coefficients(int element, int term) const;
};

struct Density {
  int output;
  Radial radial;
};

struct Repulsion {
  int output;
  Tensor strength, length, reach, coefficients, exponents;
  double power;

  template <class T>
  PairRepulsion<T> between(int receiver, int sender) const {
    PairRepulsion<T> pair{T(strength.slice(receiver)[sender]), T(reach.slice(receiver)[sender]), T(power), {}, {}};
    for (int n = 0; n < 4; ++n) {
      pair.coefficients[n] = T(coefficients.values[n]);
      pair.decays[n] = T(exponents.values[n] / length.slice(receiver)[sender]);
    }
    return pair;
  }
};

struct EdgeLayer {
  int output, input;  // input is -1 for none
  std::optional<Tensor> weight;
  Activation activation;
};

struct Gather {
  int output, input;
};

struct Project {
  int output, input;
  Tensor weight;
};

// An operator that makes each row of its output from the same row of its inputs.
struct RowOperator {
  int output;
  std::vector<int> inputs;
  RowKinds kind;

  RowLayouts layouts(const std::vector<Blocks>& values) const;
};

// A sum over the whole structure, which is a StructureSum or one of the model's Coulomb sums; or else a Broadcast.
struct Transfer {
  int output, input;
  bool sums;
};

using Operator = std::variant<Linear, Convolve, Contract, Density, Repulsion, EdgeLayer, Gather, Project, RowOperator,
                              Transfer, ChargeAndSpin, Gaussians, AddElements, Rotate, So2Linear, FrameSum>;

// The values that an operator reads, if it is one that may write a value of edges.
std::vector<int> inputs_of(const Operator& op);

constexpr int kReferences = 7;

struct Dispersion {
  bool zero_damping;
  double cutoff, coordination_cutoff;
  Tensor bonds, references, c6, weights, radii;

  int reference_count(int element) const {
    int count = 0;
    while (count < kReferences && references.slice(element)[count] >= 0) ++count;
    return count;
  }
};

// A value of atoms that callers can ask for.
struct NamedOutput {
  std::string name;
  int value, width;
};

struct Model {
  double cutoff;
  std::vector<int32_t> elements;
  Tensor offsets;
  std::vector<Blocks> values;
  std::vector<ValueDomain> domains;  // by value
  std::vector<Operator> operators;
  std::map<int, Coulomb> coulomb_sums;  // by the value that each writes
  int energy = -1;                      // a value, if the model has an energy
  std::vector<NamedOutput> outputs;     // the others
  bool is_for_gradients = false;        // then `energy` is one of those, and may have several components
  bool unit_is_assumed = false;
  std::optional<PairBasis> pair_basis;
  std::optional<Dispersion> dispersion;
  std::optional<Routing> routing;
  State default_state;            // if given, for a structure that has none, and for a domain
  int most_neighbours = INT_MAX;  // within the cutoff
  bool takes_lone_atoms = true;   // a structure of one atom, with no periodic direction

  bool on_edges(int value) const { return domains[value] == ValueDomain::edge; }
  bool has_values_of(ValueDomain domain) const;
  bool sums_over_structures() const;
  bool has_coulomb_sums() const { return !coulomb_sums.empty(); }
  int energy_components() const { return block_offsets(values[energy]).back(); }
  // Null if there is none.
  const NamedOutput* output(std::string_view name) const;
  const ChargeAndSpin* charge_and_spin() const;
};

// Checks every index and shape, so that later stages need not.
Model load_model(std::string_view content);
// See freshet_model_open.
Model open_model(int descriptor);

// See freshet_model_for_gradients.
Model for_gradients(Model model, std::string_view output);

}  // namespace freshet
