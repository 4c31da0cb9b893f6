// Straight-line scalar arithmetic, written out as source together with its reverse-mode derivative.
#pragma once

#include <map>
#include <string>
#include <tuple>
#include <valarray>
#include <vector>

namespace freshet::cuda {

class Expressions {
 public:
  // Every node is evaluated at so many points, by which a caller can tell what it has built.
  static constexpr size_t kSamples = 12;
  using Samples = std::valarray<double>;

  // A node times a constant, which costs nothing until it meets another in a sum. Node 0 is the number 1.
  struct Value {
    int node = 0;
    double scale = 1;
  };
  struct Product {
    double factor;
    Value a, b;
  };
  // sums[index] += sign * a * b, of two nodes.
  struct Increment {
    int index, sign, a, b;
  };

  Value input(std::string name, Samples samples);
  // Where constants differ, it is `b` that gets scaled copies, so that should be the factor with few distinct values.
  Value sum(const std::vector<Product>& products);
  // The same value, which passes on its adjoint times a factor. With 0, another path must lead to the same inputs.
  Value with_adjoint_times(Value value, double factor);
  const Samples& samples(int node) const { return nodes_[node].samples; }

  // Statements that make the increments to the array `sums`.
  std::vector<std::string> forward(const std::vector<Increment>& increments, const std::string& sums) const;
  // With `sums` holding their adjoints, statements that define adjoint(input) for the inputs that they depend on.
  std::vector<std::string> backward(const std::vector<Increment>& increments, const std::string& sums) const;
  static std::string adjoint(int node) { return "d" + std::to_string(node); }
  // For each node, whether the increments depend on it.
  std::vector<bool> reached(const std::vector<Increment>& increments) const;

 private:
  // With two variables, the factor is 1 or -1, so that each term is one instruction.
  struct Term {
    int a, b;
    double factor;

    bool operator<(const Term& other) const {
      return std::tie(a, b, factor) < std::tie(other.a, other.b, other.factor);
    }
  };
  struct Node {
    std::string name;
    std::vector<Term> terms;
    Samples samples;
    double adjoint_factor = 1;
  };
  class Writer;

  int node_of(const std::vector<Term>& terms);

  std::vector<Node> nodes_{{"1.f", {}, Samples(1., kSamples)}};
  std::map<std::vector<Term>, int> known_;
};

std::string float_literal(double value);

}  // namespace freshet::cuda
