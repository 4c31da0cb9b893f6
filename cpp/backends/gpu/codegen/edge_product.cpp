#include "backends/gpu/codegen/edge_product.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "math/harmonics.hpp"
#include "support/error.hpp"

namespace freshet::cuda {
namespace {

using Samples = Expressions::Samples;
using Point = std::array<double, 3>;

// Arbitrary numbers between -1 and 1, which are the same on every machine.
Samples scattered(int stream) {
  Samples samples(Expressions::kSamples);
  for (size_t i = 0; i < samples.size(); ++i) {
    const unsigned n = unsigned(stream * samples.size() + i + 1) * 2654435761u;
    samples[i] = ((n ^ n >> 15) * 2246822519u >> 8) / 0x1p23 - 1;
  }
  return samples;
}

// The mean over the sphere of entry(a, b, k, point, harmonics), exactly for polynomials up to degree 9.
template <class Entry>
Tensor sphere_mean(int first, int second, int third, Entry entry) {
  constexpr double kNodes[] = {0, 0.5384693101056831, 0.906179845938664};
  constexpr double kWeights[] = {0.5688888888888889, 0.4786286704993665, 0.2369268850561891};  // Gauss and Legendre's
  constexpr int kAzimuths = 10;
  Tensor tensor{{2 * first + 1, 2 * second + 1, 2 * third + 1}, {}};
  tensor.values.resize(tensor.shape[0] * tensor.shape[1] * tensor.shape[2]);
  for (int ring = -2; ring <= 2; ++ring) {
    const double y = std::copysign(kNodes[std::abs(ring)], ring), radius = std::sqrt(1 - y * y);
    for (int i = 0; i < kAzimuths; ++i) {
      const double angle = 2 * M_PI * i / kAzimuths, weight = kWeights[std::abs(ring)] / (2 * kAzimuths);
      const Point u{radius * std::sin(angle), y, radius * std::cos(angle)};
      double harmonics[kMaxHarmonics], *value = tensor.values.data();
      Harmonics<kMaxDegree, double>(u[0], u[1], u[2]).evaluate(harmonics);
      for (int a = first * first; a <= first * (first + 2); ++a) {
        for (int b = second * second; b <= second * (second + 2); ++b) {
          for (int k = third * third; k <= third * (third + 2); ++k) *value++ += weight * entry(a, b, k, u, harmonics);
        }
      }
    }
  }
  for (double& value : tensor.values) value = std::abs(value) < 1e-10 ? 0 : value;
  return tensor;
}

Tensor gaunt(int first, int second, int third) {
  return sphere_mean(first, second, third,
                     [](int a, int b, int k, const Point&, const double* y) { return y[a] * y[b] * y[k]; });
}

// The generators of rotations about the three axes.
Tensor generators(int degree) {
  return sphere_mean(degree, 1, degree, [](int a, int b, int k, const Point& u, const double* y) {
    double one_hot[kMaxHarmonics] = {}, gradient[3];
    one_hot[a] = 1;
    Harmonics<kMaxDegree, double>(u[0], u[1], u[2]).pull_back(one_hot, gradient);
    const int next = b % 3, after = (b + 1) % 3;  // b is 1 for x
    return (u[next] * gradient[after] - u[after] * gradient[next]) * y[k];
  });
}

// The coefficients of the combination of `terms` that gives `target`, or none if there is no such combination.
std::vector<double> combination(std::vector<Samples> terms, Samples target) {
  const double size = (target * target).sum();
  std::vector<Samples> mixes;  // each orthogonal term, in the given ones
  Samples result(0., terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    mixes.emplace_back(0., terms.size())[i] = 1;
    for (size_t j = 0; j <= i; ++j) {
      const double square = (terms[j] * terms[j]).sum(),
                   share = ((j < i ? terms[i] : target) * terms[j]).sum() / square;
      (j < i ? terms[i] : target) -= share * terms[j];
      (j < i ? mixes[i] : result) += (j < i ? -share : share) * mixes[j];
    }
  }
  // A model's tensors may have been rounded to float32.
  if (!((target * target).sum() <= 1e-14 * size)) return {};
  return {std::begin(result), std::end(result)};
}

}  // namespace

EdgeProduct::EdgeProduct(bool backward) : backward_(backward) {
  const Samples u[] = {scattered(0), scattered(1), scattered(2)};
  const Samples length = std::sqrt(u[0] * u[0] + u[1] * u[1] + u[2] * u[2]);
  for (int a = 0; a < 3; ++a) direction_.push_back(expressions_.input(text("u[", a, "]"), u[a] / length));
}

void EdgeProduct::add_features(int degree, bool contracted) {
  block_ = features(), degree_ = degree, contracted_ = contracted;
  for (int a = 0; a <= 2 * degree; ++a) {
    features_.push_back(expressions_.input(text("x[", features(), "]"), scattered(3 + features())));
  }
}

// The recurrences of math/harmonics.hpp.
const EdgeProduct::Values& EdgeProduct::harmonics(int degree) {
  Values& result = harmonics_[degree];
  if (!result.empty()) return result;
  constexpr HarmonicNorms kNorms;
  const Value x = direction_[0], y = direction_[1], z = direction_[2];
  result.resize(2 * degree + 1);
  Value cosine, sine;
  double diagonal = 1;
  for (int m = 0; m <= degree; diagonal *= 2 * m++ + 1) {
    if (m == 1) cosine = z, sine = x;
    if (m > 1) {
      const Value next = expressions_.sum({{1, z, cosine}, {-1, x, sine}});
      sine = expressions_.sum({{1, x, cosine}, {1, z, sine}});
      cosine = next;
    }
    Value legendre{0, diagonal}, earlier;
    for (int l = m + 1; l <= degree; ++l) {
      std::vector<Expressions::Product> products{{double(2 * l - 1) / (l - m), legendre, y}};
      if (l > m + 1) products.push_back({-double(l + m - 1) / (l - m), earlier, {}});
      earlier = std::exchange(legendre, expressions_.sum(products));
    }
    result[degree + m] = expressions_.sum({{kNorms.of[degree][m], legendre, cosine}});
    if (m > 0) result[degree - m] = expressions_.sum({{kNorms.of[degree][m], legendre, sine}});
  }
  return result;
}

const EdgeProduct::Values& EdgeProduct::base(int degree, bool rotated) {
  Values& result = bases_[{block_, degree, rotated}];
  if (!result.empty()) return result;
  if (degree == degree_ && !rotated) return result = Values(features_.begin() + block_, features_.end());
  const Values& from = base(degree + !rotated, false);
  const Tensor tensor = rotated ? generators(degree) : gaunt(degree + 1, 1, degree);
  for (int k = 0; k <= 2 * degree; ++k) {
    std::vector<Expressions::Product> products;
    for (size_t ab = 0; ab < 3 * from.size(); ++ab) {
      const double factor = tensor.values[ab * tensor.shape[2] + k];
      if (factor != 0) products.push_back({factor, from[ab / 3], direction_[ab % 3]});
    }
    result.push_back(expressions_.sum(products));
  }
  return result;
}

Samples EdgeProduct::samples(const Term& term) const {
  const size_t outputs = term.tensor.shape[2], count = Expressions::kSamples;
  Samples all(0., outputs * count);
  for (size_t entry = 0; entry < term.tensor.values.size(); ++entry) {
    const size_t ab = entry / outputs;
    const Value a = term.left[ab / term.right.size()], b = term.right[ab % term.right.size()];
    all[std::slice(entry % outputs * count, count, 1)] += Samples(
        term.tensor.values[entry] * a.scale * b.scale * expressions_.samples(a.node) * expressions_.samples(b.node));
  }
  const Samples scalar = expressions_.samples(term.scalar.node);
  for (size_t i = 0; i < all.size(); ++i) all[i] *= scalar[i % count];
  return all;
}

// A scalar times Y_l is that scalar times the coupling of u with Y_(l-1). The result is a symmetric form in l copies of
// u, so its gradient is l times that by the first, and Y_l is never needed.
EdgeProduct::Term EdgeProduct::gradient_form(int degree) {
  Term term{{}, {}, gaunt(1, degree - 1, degree), features_[block_]};
  for (const Value u : direction_) term.left.push_back(expressions_.with_adjoint_times(u, degree));
  for (const Value y : harmonics(degree - 1)) term.right.push_back(expressions_.with_adjoint_times(y, 0));
  return term;
}

std::vector<EdgeProduct::Term> EdgeProduct::contracted_terms(const Convolution::Path& path, const Term& plain) {
  const int out = path.output_components / 2, odd = (degree_ + path.edge_degree + out) % 2;
  std::vector<Term> terms;
  std::vector<Samples> found;
  // A term's degree in u is at most the harmonic's.
  for (int d = std::min(degree_, out); d >= odd && degree_ + out - 2 * d + odd <= path.edge_degree; --d) {
    const bool by_gradient = backward_ && degree_ == 0 && out >= 3;
    terms.push_back(by_gradient ? gradient_form(out) : Term{base(d, odd), harmonics(out - d), gaunt(d, out - d, out)});
    found.push_back(samples(terms.back()));
  }
  const std::vector<double> coefficients = combination(found, samples(plain));
  if (coefficients.empty()) return {plain};
  for (size_t i = 0; i < terms.size(); ++i) {
    for (double& value : terms[i].tensor.values) value *= coefficients[i];
  }
  return terms;
}

void EdgeProduct::add_path(const Convolution::Path& path) {
  weights_.push_back(expressions_.input(text("w[", weights(), "]"), Samples(1., Expressions::kSamples)));
  Term plain{base(degree_, false),
             harmonics(path.edge_degree),
             {{2 * degree_ + 1, 2 * path.edge_degree + 1, path.output_components},
              std::vector<double>(path.needed.size() * path.output_components)}};
  for (const Convolution::Coupling& coupling : path.couplings) {
    plain.tensor.values[coupling.moment * path.output_components + coupling.component] = coupling.factor;
  }
  add_terms(contracted_ ? contracted_terms(path, plain) : std::vector{plain});
  outputs_ += path.output_components;
}

// The weight multiplies the shorter of a term's factors. Products that feed the outputs alike share a moment.
void EdgeProduct::add_terms(const std::vector<Term>& terms) {
  std::vector<Samples> columns;
  for (const Term& term : terms) {
    const size_t outputs = term.tensor.shape[2], lefts = term.left.size(), rights = term.right.size();
    const bool on_left = lefts < rights;
    const Value weight = expressions_.sum({{1, weights_.back(), term.scalar}});
    for (size_t i = 0; i < lefts * rights; ++i) {
      const size_t a = on_left ? i / rights : i % lefts, b = on_left ? i % rights : i / lefts;
      Samples column(&term.tensor.values[(a * rights + b) * outputs], outputs);
      const double size = std::abs(column *= term.left[a].scale * term.right[b].scale).max();
      if (size == 0) continue;
      const auto differs = [&](const Samples& other, int sign) {
        return std::abs(column - double(sign) * other).max() > 1e-8 * size;
      };
      size_t moment = 0;
      while (moment < columns.size() && differs(columns[moment], 1) && differs(columns[moment], -1)) ++moment;
      if (moment == columns.size()) columns.push_back(column);
      const Value shorter = on_left ? term.left[a] : term.right[b], longer = on_left ? term.right[b] : term.left[a];
      const int weighted = expressions_.sum({{1, weight, {shorter.node}}}).node;
      increments_.push_back({moments_ + int(moment), differs(columns[moment], 1) ? -1 : 1, weighted, longer.node});
    }
  }
  for (const Samples& column : columns) {
    for (size_t k = 0; k < column.size(); ++k) {
      if (column[k] != 0) couplings_.push_back({moments_, outputs_ + int(k), column[k]});
    }
    ++moments_;
  }
}

int EdgeProduct::shared_values() const {
  int count = 0;
  for (const auto& [key, values] : bases_) count += int(values.size());
  return count - features();
}

std::vector<std::string> EdgeProduct::statements() const {
  if (!backward_) return expressions_.forward(increments_, "m");
  std::vector<std::string> statements = expressions_.backward(increments_, "m");
  const std::vector<bool> reached = expressions_.reached(increments_);
  const auto adjoint = [&](Value input) { return reached[input.node] ? Expressions::adjoint(input.node) : "0.f"; };
  for (int f = 0; f < features(); ++f) statements.push_back(text("dx[", f, "] = ", adjoint(features_[f]), ";"));
  for (int a = 0; a < 3; ++a) statements.push_back(text("du[", a, "] = ", adjoint(direction_[a]), ";"));
  for (int p = 0; p < weights(); ++p) {
    statements.push_back(text("du[3] ", p ? "+=" : "=", " s[", p, "] * ", adjoint(weights_[p]), ";"));
  }
  return statements;
}

}  // namespace freshet::cuda
