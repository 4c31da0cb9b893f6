#include "backends/gpu/codegen/expressions.hpp"

#include <algorithm>
#include <cmath>

#include "support/error.hpp"

namespace freshet::cuda {
namespace {

// Constants that float32 can't tell apart are one constant.
double rounded(double value) { return float(value); }

}  // namespace

std::string float_literal(double value) { return text(std::hexfloat, rounded(value), "f"); }

Expressions::Value Expressions::input(std::string name, Samples samples) {
  nodes_.push_back({std::move(name), {}, std::move(samples)});
  return {int(nodes_.size()) - 1};
}

Expressions::Value Expressions::with_adjoint_times(Value value, double factor) {
  nodes_.push_back({text("t", nodes_.size()), {{value.node, 0, 1}}, nodes_[value.node].samples, factor});
  return {int(nodes_.size()) - 1, value.scale};
}

int Expressions::node_of(const std::vector<Term>& terms) {
  std::vector<Term> key = terms;
  for (Term& term : key) term.factor = rounded(term.factor);
  const auto [place, is_new] = known_.emplace(key, int(nodes_.size()));
  if (!is_new) return place->second;
  Samples samples(0., kSamples);
  for (const Term& term : terms) samples += term.factor * nodes_[term.a].samples * nodes_[term.b].samples;
  nodes_.push_back({text("t", place->second), key, samples});
  return place->second;
}

Expressions::Value Expressions::sum(const std::vector<Product>& products) {
  std::vector<Term> terms;
  for (const auto& [factor, a, b] : products) {
    const Term term{a.node ? a.node : b.node, a.node ? b.node : 0, factor * a.scale * b.scale};
    const auto like = std::find_if(terms.begin(), terms.end(), [&](const Term& other) {
      return std::minmax(other.a, other.b) == std::minmax(term.a, term.b);
    });
    if (like == terms.end()) {
      terms.push_back(term);
    } else {
      like->factor += term.factor;
    }
  }
  if (terms.size() == 1 && terms[0].b == 0) return {terms[0].a, terms[0].factor};

  // Take out the constant that leaves the fewest scaled copies to make.
  const auto new_copies = [&](double scale) {
    return std::count_if(terms.begin(), terms.end(), [&](const Term& term) {
      const double ratio = rounded(std::abs(term.factor / scale));
      return term.b != 0 && ratio != 1 && !known_.count({{term.b, 0, ratio}});
    });
  };
  std::stable_partition(terms.begin(), terms.end(), [](const Term& term) { return term.b != 0; });
  const double scale = std::min_element(terms.begin(), terms.end(), [&](const Term& a, const Term& b) {
                         return new_copies(a.factor) < new_copies(b.factor);
                       })->factor;
  for (Term& term : terms) {
    term.factor /= scale;
    if (term.b == 0) continue;
    if (rounded(std::abs(term.factor)) != 1) term.b = node_of({{term.b, 0, std::abs(term.factor)}});
    term.factor = std::copysign(1, term.factor);
  }
  return {node_of(terms), scale};
}

std::vector<bool> Expressions::reached(const std::vector<Increment>& increments) const {
  std::vector<bool> reached(nodes_.size());
  for (const Increment& increment : increments) reached[increment.a] = reached[increment.b] = true;
  for (size_t node = nodes_.size(); node-- > 0;) {
    if (!reached[node]) continue;
    for (const Term& term : nodes_[node].terms) reached[term.a] = reached[term.b] = true;
  }
  return reached;
}

// Each statement is one instruction. A node is computed just before its first use, and its adjoint is passed on just
// after its last, so that few are alive at once.
class Expressions::Writer {
 public:
  Writer(const Expressions& expressions, const std::vector<Increment>& increments)
      : nodes_(expressions.nodes_), computed_(nodes_.size()), has_adjoint_(nodes_.size()), uses_(nodes_.size()) {
    const std::vector<bool> reached = expressions.reached(increments);
    for (const Increment& increment : increments) ++uses_[increment.a], ++uses_[increment.b];
    for (size_t node = 0; node < nodes_.size(); ++node) {
      if (!reached[node]) continue;
      for (const Term& term : nodes_[node].terms) ++uses_[term.a], ++uses_[term.b];
    }
  }

  std::string product(const Term& term) {
    if (term.a == 0) return float_literal(term.factor);
    const std::string a = value(term.a);
    return times(term.factor, term.b ? text(a, " * ", value(term.b)) : a);
  }

  void pull_back(const Term& term, const std::string& adjoint) {
    for (const auto& [node, other] : {std::pair(term.a, term.b), std::pair(term.b, term.a)}) {
      if (node == 0 || term.factor == 0 || nodes_[node].adjoint_factor == 0) continue;
      const std::string share = times(term.factor, other ? text(adjoint, " * ", value(other)) : adjoint);
      set_or_add(Expressions::adjoint(node), share, !has_adjoint_[node]);
      has_adjoint_[node] = true;
    }
    for (const int node : {term.a, term.b}) {
      if (--uses_[node] > 0) continue;
      const double factor = has_adjoint_[node] ? nodes_[node].adjoint_factor : 0;
      for (const Term& own : nodes_[node].terms)
        pull_back({own.a, own.b, factor * own.factor}, Expressions::adjoint(node));
    }
  }

  void set_or_add(const std::string& name, const std::string& term, bool first) {
    statements.push_back(first ? text("float ", name, " = ", term, ";") : text(name, " += ", term, ";"));
  }

  std::vector<std::string> statements;

 private:
  static std::string times(double factor, const std::string& rest) {
    return factor == 1 ? rest : factor == -1 ? "-" + rest : text(float_literal(factor), " * ", rest);
  }

  const std::string& value(int node) {
    const Node& own = nodes_[node];
    if (computed_[node]) return own.name;
    computed_[node] = true;
    for (const Term& term : own.terms) set_or_add(own.name, product(term), &term == &own.terms[0]);
    return own.name;
  }

  const std::vector<Node>& nodes_;
  std::vector<bool> computed_, has_adjoint_;
  std::vector<int> uses_;
};

std::vector<std::string> Expressions::forward(const std::vector<Increment>& increments, const std::string& sums) const {
  Writer writer(*this, increments);
  for (const auto& [index, sign, a, b] : increments) {
    writer.set_or_add(text(sums, "[", index, "]"), writer.product({a, b, double(sign)}), false);
  }
  return std::move(writer.statements);
}

std::vector<std::string> Expressions::backward(const std::vector<Increment>& increments,
                                               const std::string& sums) const {
  Writer writer(*this, increments);
  for (const auto& [index, sign, a, b] : increments) {
    writer.pull_back({a, b, double(sign)}, text(sums, "[", index, "]"));
  }
  return std::move(writer.statements);
}

}  // namespace freshet::cuda
