// What a radial table holds, for any pair of elements.
#pragma once

#include "plan/program.hpp"
#include "plan/spline_fit.hpp"

namespace freshet {

// Is called often during a fit, and may throw.
using Poll = std::function<void()>;

// The columns are hidden(pair, r) * layer. Only the hidden functions are fitted, as they are far fewer.
class RadialFunctions {
 public:
  RadialFunctions(const Model& model, const Convolution& kernel);
  RadialFunctions(const Model& model, const Density& density);
  // The pair basis times each matrix that reads it, in the order of the program's kernels. One spline serves them all,
  // so that an edge finds its place in it once.
  explicit RadialFunctions(const Program& program);

  int columns() const { return layer_.shape[1]; }
  // The widths of the groups of columns that kernels read together.
  const std::vector<int>& groups() const { return groups_; }

  // Takes indices into the model's elements.
  RadialPair pair_of(int receiver, int sender) const;
  // Whether pairs differ only in an Agnesi length, on which the functions depend smoothly.
  bool varies_with_length_only() const;
  // Whether pairs differ at all, and DirectNetworks can stand in for their tables.
  bool may_run_directly() const { return may_run_directly_; }
  // The multiply-adds of the hidden functions' values at one distance.
  double hidden_cost() const;
  const std::variant<const Radial*, const PairBasis*>& network() const { return network_; }
  const Density* density() const { return density_; }
  const Tensor& layer() const { return layer_; }
  void divide_columns(const std::vector<double>& divisors);
  // The hidden functions. It refers to `poll`.
  Curve curve(const RadialPair& pair, bool float64, const Poll& poll) const;
  // Depends on nothing but the pair, the precision and what divides its tolerance.
  Spline fit(const RadialPair& pair, bool float64, const Poll& poll, double strictness = 1) const;
  // The spline's rows of the table, as [group][row][column].
  template <class T>
  std::vector<T> rows_of(const Spline& spline) const;

 private:
  double cutoff_;
  std::variant<const Radial*, const PairBasis*> network_;
  std::function<Jet(const RadialPair&, double)> hidden_;
  Tensor layer_, metric_;
  std::vector<int> groups_;
  const Density* density_ = nullptr;
  bool may_run_directly_ = true;
};

}  // namespace freshet
