#include "backends/reference/operators.hpp"

#include <algorithm>
#include <cmath>

#include "math/harmonics.hpp"
#include "math/repulsion.hpp"
#include "support/host_memory.hpp"

namespace freshet::reference {
namespace {

// A link's harmonics, and their adjoints.
struct Angular {
  Harmonics<kMaxDegree, double> factors;
  double values[kMaxHarmonics], adjoints[kMaxHarmonics] = {};

  explicit Angular(const Link& link) : factors(link.edge.direction[0], link.edge.direction[1], link.edge.direction[2]) {
    factors.evaluate(values);
  }

  void pull_back(Link& link) const {
    double gradient[3];
    factors.pull_back(adjoints, gradient);
    for (int a = 0; a < 3; ++a) link.adjoint.direction[a] += gradient[a];
  }
};

}  // namespace

Evaluation::Evaluation(const Model& model, const Composition& composition, std::vector<int> elements, int first,
                       int atoms, std::vector<Link>& links, const Interrupt& interrupt)
    : model_(model),
      composition_(composition),
      elements_(std::move(elements)),
      first_(first),
      atoms_(atoms),
      links_(links),
      interrupt_(interrupt) {
  for (const Blocks& blocks : model.values) {
    offsets_.push_back(block_offsets(blocks));
    const size_t size = size_t(rows_of(int(values_.size()))) * offsets_.back().back();
    require_host_memory(2 * size * sizeof(double));
    values_.emplace_back(size);
    adjoints_.emplace_back(size);
  }
  if (!model.pair_basis) return;
  for (const Link& link : links) {
    const RadialPair pair = radial_pair(*model.pair_basis, elements_[link.receiver], elements_[link.sender]);
    const bool within = link.edge.length < pair_cutoff(*model.pair_basis, pair);
    pair_bases_.push_back(within ? radial_hidden(*model.pair_basis, pair, link.edge.length) : Jet{});
  }
}

int Evaluation::rows_of(int value) const {
  if (model_.domains[value] == ValueDomain::structure) return composition_.structures;
  return model_.on_edges(value) ? int(links_.size()) : atoms_;
}

void Evaluation::run(const double* seeds, HostCoulomb& coulomb, Output& output,
                     std::vector<std::vector<double>>& named) {
  coulomb_ = &coulomb;
  output_ = &output;
  for (const Operator& op : model_.operators) std::visit([&](const auto& each) { apply(each, Sweep::forward); }, op);
  for (size_t i = 0; i < named.size(); ++i) {
    const std::vector<double>& rows = values_[model_.outputs[i].value];
    named[i].insert(named[i].end(), rows.begin(), rows.end());
  }
  if (model_.energy < 0) return;
  std::copy_n(values_[model_.energy].begin(), atoms_, &output.energies[first_]);
  std::vector<double>& adjoints = adjoints_[model_.energy];
  for (size_t i = 0; i < adjoints.size(); ++i) adjoints[i] = seeds ? seeds[first_ * model_.energy_components() + i] : 1;
  for (auto op = model_.operators.rbegin(); op != model_.operators.rend(); ++op) {
    std::visit([&](const auto& each) { apply(each, Sweep::backward); }, *op);
  }
}

Evaluation::Channels Evaluation::at(int value, int atom, int block, int component) {
  const size_t index =
      size_t(atom) * offsets_[value].back() + offsets_[value][block] + component * model_.values[value][block].channels;
  return {&values_[value][index], &adjoints_[value][index]};
}

void Evaluation::apply(const Linear& op, Sweep sweep) {
  for (int atom = 0; atom < rows_of(op.output); ++atom) {
    interrupt_.poll();
    const int element = model_.domains[op.output] == ValueDomain::atom ? elements_[atom] : 0;
    for (const Linear::Term& term : op.terms) {
      const double* weight = term.weight.slice(element);
      const int inputs = term.weight.shape[1], outputs = term.weight.shape[2];
      for (int m = 0; m < model_.values[op.output][term.target].components(); ++m) {
        const Channels in = at(term.input, atom, term.source, m), out = at(op.output, atom, term.target, m);
        for (int i = 0; i < inputs; ++i) {
          for (int o = 0; o < outputs; ++o) {
            if (sweep == Sweep::forward) {
              out.value[o] += in.value[i] * weight[i * outputs + o];
            } else {
              in.adjoint[i] += out.adjoint[o] * weight[i * outputs + o];
            }
          }
        }
      }
    }
    if (sweep == Sweep::backward) continue;
    for (const Linear::Bias& bias : op.biases) {
      const Channels out = at(op.output, atom, bias.target);
      for (int o = 0; o < bias.weight.shape[1]; ++o) out.value[o] += bias.weight.slice(element)[o];
    }
  }
}

void Evaluation::apply(const Convolve& op, Sweep sweep) {
  for (Link& link : links_) {
    interrupt_.poll();
    Angular angular(link);
    const double* harmonics = angular.values;
    const RadialPair pair = radial_pair(op.radial, elements_[link.receiver], elements_[link.sender]);
    if (link.edge.length >= pair_cutoff(op.radial, pair)) continue;
    Jet weights = multiply(radial_hidden(op.radial, pair, link.edge.length), op.radial.layers.back());

    size_t first = 0;
    for (int p = 0; p < int(op.paths.size()); ++p) {
      const Convolve::Path& path = op.paths[p];
      const int channels = model_.values[op.output][p].channels;
      if (op.solid_harmonics) multiply_by_power(weights, first, first + channels, link.edge.length, path.edge_degree);
      const double *weight = &weights.value[first], *slope = &weights.slope[first];
      const std::vector<int>& shape = path.coupling.shape;
      for (int entry = 0; entry < int(path.coupling.values.size()); ++entry) {
        const double coupling = path.coupling.values[entry];
        if (coupling == 0) continue;
        const int b = path.edge_degree * path.edge_degree + entry / shape[2] % shape[1];
        const Channels in = at(op.input, link.sender, path.source, entry / shape[2] / shape[1]);
        const Channels out = at(op.output, link.receiver, p, entry % shape[2]);
        for (int c = 0; c < channels; ++c) {
          if (sweep == Sweep::forward) {
            out.value[c] += coupling * weight[c] * in.value[c] * harmonics[b];
          } else {
            const double pull = coupling * out.adjoint[c];
            in.adjoint[c] += pull * weight[c] * harmonics[b];
            angular.adjoints[b] += pull * weight[c] * in.value[c];
            link.adjoint.length += pull * slope[c] * in.value[c] * harmonics[b];
          }
        }
      }
      first += channels;
    }
    angular.pull_back(link);
  }
}

void Evaluation::apply(const Contract& op, Sweep sweep) {
  const int channels = op.weights.shape[2];
  for (int t = 0; t < int(op.terms.size()); ++t) {
    interrupt_.poll();
    const std::vector<int>& factors = op.terms[t].factors;
    std::vector<double> coefficients;
    for (int atom = 0; atom < atoms_; ++atom) {
      if (atom == 0 || elements_[atom] != elements_[atom - 1]) coefficients = op.coefficients(elements_[atom], t);
      // All blocks have the same channels, so components can be counted from the first block.
      const Channels in = at(op.input, atom, 0), out = at(op.output, atom, 0, op.terms[t].target);
      for (int c = 0; c < channels; ++c) {
        const auto product_without = [&](size_t skipped) {
          double product = coefficients[c];
          for (size_t f = 0; f < factors.size(); ++f) product *= f == skipped ? 1 : in.value[factors[f] * channels + c];
          return product;
        };
        if (sweep == Sweep::forward) {
          out.value[c] += product_without(factors.size());
        } else {
          for (size_t f = 0; f < factors.size(); ++f) {
            in.adjoint[factors[f] * channels + c] += out.adjoint[c] * product_without(f);
          }
        }
      }
    }
  }
}

void Evaluation::apply(const RowOperator& op, Sweep sweep) {
  const RowLayouts layouts = op.layouts(model_.values);
  for (int row = 0; row < rows_of(op.output); ++row) {
    std::vector<ReferenceRow> inputs;
    for (const int input : op.inputs) inputs.push_back(at(input, row, 0));
    const auto apply_kind = [&](const auto& kind) {
      kind.reference(layouts, inputs.data(), at(op.output, row, 0), sweep == Sweep::backward);
    };
    std::visit(apply_kind, op.kind);
  }
}

void Evaluation::apply_coulomb(const Transfer& op, Sweep sweep) {
  const bool backward = sweep == Sweep::backward;
  std::vector<double> rows = backward ? adjoints_[op.output] : values_[op.input];
  coulomb_->apply(op.output, backward, Rows<double>{rows.data(), 0, offsets_[op.output].back()},
                  model_.values[op.output][0].channels, *output_);
  std::vector<double>& result = backward ? adjoints_[op.input] : values_[op.output];
  for (size_t i = 0; i < rows.size(); ++i) result[i] += rows[i];
}

void Evaluation::apply(const Transfer& op, Sweep sweep) {
  if (model_.coulomb_sums.count(op.output)) return apply_coulomb(op, sweep);
  for (int atom = 0; atom < atoms_; ++atom) {
    const Channels in = at(op.input, op.sums ? atom : structure_of(atom), 0);
    const Channels out = at(op.output, op.sums ? structure_of(atom) : atom, 0);
    for (int i = 0; i < offsets_[op.output].back(); ++i) {
      if (sweep == Sweep::forward) {
        out.value[i] += in.value[i];
      } else {
        in.adjoint[i] += out.adjoint[i];
      }
    }
  }
}

void Evaluation::apply(const ChargeAndSpin& op, Sweep sweep) {
  for (int row = 0; sweep == Sweep::forward && row < rows_of(op.output); ++row) {
    const int structure = model_.domains[op.output] == ValueDomain::atom ? structure_of(row) : row;
    std::copy_n(composition_.state_rows[composition_.state_of[structure]].begin(), op.channels,
                at(op.output, row, 0).value);
  }
}

void Evaluation::add_pair_term(int output, Link& link, Sloped<double> term, Sweep sweep) {
  const Channels out = at(output, link.receiver, 0);
  if (sweep == Sweep::forward) {
    *out.value += term.value;
  } else {
    link.adjoint.length += *out.adjoint * term.slope;
  }
}

void Evaluation::apply(const Density& op, Sweep sweep) {
  for (Link& link : links_) {
    const RadialPair pair = radial_pair(op.radial, elements_[link.receiver], elements_[link.sender]);
    if (link.edge.length >= pair_cutoff(op.radial, pair)) continue;
    const Jet jet = edge_density(op, pair, link.edge.length);
    add_pair_term(op.output, link, {jet.value[0], jet.slope[0]}, sweep);
  }
}

void Evaluation::apply(const Repulsion& op, Sweep sweep) {
  for (Link& link : links_) {
    const auto repulsion = op.between<double>(elements_[link.receiver], elements_[link.sender]);
    add_pair_term(op.output, link, repulsion(link.edge.length), sweep);
  }
}

template <class Visit>
void Evaluation::for_each_pair(Visit visit) {
  for (int e = 0; e < int(links_.size()); ++e) {
    interrupt_.poll();
    if (!pair_bases_[e].value.empty()) visit(e, links_[e], pair_bases_[e]);
  }
}

void Evaluation::apply(const EdgeLayer& op, Sweep sweep) {
  for_each_pair([&](int e, Link& link, const Jet& basis) {
    const Jet radial = op.weight ? multiply(basis, *op.weight) : Jet{};
    const Channels in = op.input < 0 ? Channels{} : at(op.input, e, 0), out = at(op.output, e, 0);
    for (int c = 0; c < model_.values[op.output][0].channels; ++c) {
      const Sloped<double> result =
          activate(op.activation, (in.value ? in.value[c] : 0) + (op.weight ? radial.value[c] : 0));
      if (sweep == Sweep::forward) {
        out.value[c] = result.value;
      } else {
        if (in.value) in.adjoint[c] += out.adjoint[c] * result.slope;
        if (op.weight) link.adjoint.length += out.adjoint[c] * result.slope * radial.slope[c];
      }
    }
  });
}

void Evaluation::apply(const Gather& op, Sweep sweep) {
  const int channels = model_.values[op.input][0].channels;
  for_each_pair([&](int e, Link& link, const Jet&) {
    Angular angular(link);
    const Channels in = at(op.input, e, 0), out = at(op.output, link.receiver, 0);
    for (int i = 0; i < offsets_[op.output].back(); ++i) {
      const int b = i / channels, c = i % channels;
      if (sweep == Sweep::forward) {
        out.value[i] += in.value[c] * angular.values[b];
      } else {
        in.adjoint[c] += out.adjoint[i] * angular.values[b];
        angular.adjoints[b] += out.adjoint[i] * in.value[c];
      }
    }
    angular.pull_back(link);
  });
}

void Evaluation::apply(const Project& op, Sweep sweep) {
  const int channels = model_.values[op.output][0].channels;
  for_each_pair([&](int e, Link& link, const Jet& basis) {
    Angular angular(link);
    const Jet weights = multiply(basis, op.weight);
    const Channels in = at(op.input, link.receiver, 0), out = at(op.output, e, 0);
    for (int i = 0; i < offsets_[op.input].back(); ++i) {
      const int b = i / channels, c = i % channels, w = int(std::sqrt(b)) * channels + c;
      if (sweep == Sweep::forward) {
        out.value[c] += weights.value[w] * in.value[i] * angular.values[b];
      } else {
        in.adjoint[i] += out.adjoint[c] * weights.value[w] * angular.values[b];
        angular.adjoints[b] += out.adjoint[c] * weights.value[w] * in.value[i];
        link.adjoint.length += out.adjoint[c] * weights.slope[w] * in.value[i] * angular.values[b];
      }
    }
    angular.pull_back(link);
  });
}

}  // namespace freshet::reference
