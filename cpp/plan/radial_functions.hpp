// What a radial table holds, for any pair of elements.
#pragma once

#include "plan/program.hpp"
#include "plan/spline_fit.hpp"

namespace freshet {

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
  // Depends on nothing but the pair and the precision. It calls `poll` often, which may throw.
  Spline fit(const RadialPair& pair, bool float64, const std::function<void()>& poll) const;
  // The spline's rows of the table, as [group][row][column].
  template <class T>
  std::vector<T> rows_of(const Spline& spline) const;

 private:
  double cutoff_;
  std::variant<const Radial*, const PairBasis*> network_;
  std::function<Jet(const RadialPair&, double)> hidden_;
  Tensor layer_, metric_;
  std::vector<int> groups_;
};

}  // namespace freshet
