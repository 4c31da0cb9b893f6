// One channel's arithmetic for one edge and some paths, once their radial weights are known.
//
// Plainly, a path sums weight x feature x harmonic, component by component. But paths can share work. Let B_d be the
// feature contracted with the edge's unit vector u until its degree is d, and for paths of odd parity then rotated
// about u. A path to degree l is a sum of a few couplings of B_d with the harmonic of degree l - d, and usually of just
// one. The constants come from a fit to the model's own coupling tensor, and a path that does not fit stays plain.
#pragma once

#include "backends/gpu/codegen/expressions.hpp"
#include "plan/program.hpp"

namespace freshet::cuda {

class EdgeProduct {
 public:
  // A moment's share in an output.
  struct Coupling {
    int moment, output;
    double factor;
  };

  explicit EdgeProduct(bool backward);

  // Starts on the next block of features. With `contracted`, its paths share their work if they can.
  void add_features(int degree, bool contracted);
  void add_path(const Convolution::Path& path);

  int features() const { return int(features_.size()); }
  int weights() const { return int(weights_.size()); }
  int moments() const { return moments_; }
  int outputs() const { return outputs_; }
  // The contracted and rotated features, which several paths read.
  int shared_values() const;
  const std::vector<Coupling>& couplings() const { return couplings_; }

  // Forward, these add to the moments m, from w, x and u. Backward, m holds the moments' adjoints and s the slopes of
  // w, and they set dx and du. du[3] is the length's adjoint.
  std::vector<std::string> statements() const;

 private:
  using Value = Expressions::Value;
  using Values = std::vector<Value>;
  // The sum over a and b of tensor[a][b][k] * left[a] * right[b].
  struct Term {
    Values left, right;
    Tensor tensor;
    Value scalar{};  // multiplies them all
  };

  const Values& harmonics(int degree);
  const Values& base(int degree, bool rotated);
  std::vector<Term> contracted_terms(const Convolution::Path& path, const Term& plain);
  std::valarray<double> samples(const Term& term) const;
  Term gradient_form(int degree);
  void add_terms(const std::vector<Term>& terms);

  Expressions expressions_;
  Values direction_, features_, weights_;
  std::map<int, Values> harmonics_;
  std::map<std::tuple<int, int, bool>, Values> bases_;  // by the block's first feature, the degree and the rotation
  int block_ = 0, degree_ = 0, moments_ = 0, outputs_ = 0;
  bool backward_, contracted_ = false;
  std::vector<Expressions::Increment> increments_;
  std::vector<Coupling> couplings_;
};

}  // namespace freshet::cuda
