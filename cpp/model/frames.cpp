#include "model/frames.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "math/activation.hpp"
#include "math/frames.hpp"
#include "model/expert_matrices.hpp"

namespace freshet {
namespace {

void add_scaled(std::vector<double>& sums, double factor, const double* entries) {
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += factor * entries[i];
}

}  // namespace

So2Linear::Matrices So2Linear::merged(const std::vector<double>& mixture) const {
  Matrices result{{}, {Tensor{}}};
  for (const auto& each : real) result.real.push_back(each->merged(mixture));
  for (const auto& each : imaginary) result.imaginary.push_back(each->merged(mixture));
  return result;
}

std::vector<double> Routing::mixture(const std::vector<double>& counts, const double* state_row) const {
  const double atoms = std::accumulate(counts.begin(), counts.end(), extra_atoms);
  std::vector<double> hidden = biases[0].values;
  for (int e = 0; e < int(counts.size()); ++e) {
    if (counts[e] > 0) add_scaled(hidden, counts[e] / atoms, elements.slice(e));
  }
  for (int c = 0; state && c < state->shape[0]; ++c) add_scaled(hidden, state_row[c], state->slice(c));
  for (size_t layer = 0;; ++layer) {
    for (double& entry : hidden) entry = activate(Activation::silu, entry).value;
    if (layer == layers.size()) break;
    std::vector<double> next = biases[layer + 1].values;
    for (int h = 0; h < int(hidden.size()); ++h) add_scaled(next, hidden[h], layers[layer].slice(h));
    hidden = std::move(next);
  }
  const double largest = *std::max_element(hidden.begin(), hidden.end());
  double sum = 0;
  for (double& entry : hidden) sum += entry = std::exp(entry - largest);
  for (double& entry : hidden) entry = entry / sum + floor;
  return hidden;
}

int highest_degree(const Blocks& blocks) {
  int degree = 0;
  for (const Block& block : blocks) degree = std::max(degree, block.degree);
  return degree;
}

std::vector<int> order_offsets(const Blocks& blocks, int order) {
  std::vector<int> offsets{0};
  for (const Block& block : blocks) offsets.push_back(offsets.back() + (block.degree >= order ? block.channels : 0));
  return offsets;
}

std::vector<double> circle_points(int degree) {
  // Far from every zero of the associated Legendre functions up to degree 4.
  constexpr double kHeight = 0.19;
  const double radius = std::sqrt(1 - kHeight * kHeight);
  const int count = 2 * degree + 1;
  std::vector<double> circle(count * kCirclePointSize), squares(kMaxHarmonics);
  for (int k = 0; k < count; ++k) {
    double* point = &circle[k * kCirclePointSize];
    const double angle = 2 * M_PI * k / count;
    point[0] = radius * std::sin(angle), point[1] = kHeight, point[2] = radius * std::cos(angle);
    Harmonics<kMaxDegree, double>(point[0], point[1], point[2]).evaluate(point + 3);
    for (int b = 0; b < kMaxHarmonics; ++b) squares[b] += point[3 + b] * point[3 + b];
  }
  for (int k = 0; k < count; ++k) {
    for (int b = 0; b < (degree + 1) * (degree + 1); ++b) circle[k * kCirclePointSize + 3 + b] /= squares[b];
  }
  return circle;
}

}  // namespace freshet
