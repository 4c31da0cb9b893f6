#include "model/radial.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "math/distance_functions.hpp"
#include "math/repulsion.hpp"

namespace freshet {
namespace {

Sloped<double> envelope(const Radial& radial, const RadialPair& pair, double r) {
  if (radial.envelope == Radial::Envelope::polynomial) {
    return polynomial_envelope(r, pair_cutoff(radial, pair), radial.power);
  }
  return xplor_envelope(r, radial.onset, radial.cutoff);
}

Sloped<double> transformed(const Radial& radial, const RadialPair& pair, double r) {
  if (!radial.transform) return {r, 1};
  if (radial.transform->kind == PairTransform::Kind::cutoffs) return {r / pair.length, 1 / pair.length};
  return agnesi(r, pair.length, radial.transform->a, radial.transform->q, radial.transform->p);
}

void scale(Jet& jet, size_t begin, size_t end, Sloped<double> factor) {
  for (size_t i = begin; i < end; ++i) {
    jet.slope[i] = jet.slope[i] * factor.value + jet.value[i] * factor.slope;
    jet.value[i] *= factor.value;
  }
}

void append(Jet& jet, Sloped<double> function) {
  jet.value.push_back(function.value);
  jet.slope.push_back(function.slope);
}

void add(Jet& jet, const double* constants) {
  for (size_t i = 0; i < jet.value.size(); ++i) jet.value[i] += constants[i];
}

void centre(std::vector<double>& entries) {
  const double mean = std::accumulate(entries.begin(), entries.end(), 0.0) / entries.size();
  for (double& entry : entries) entry -= mean;
}

void normalise(Jet& jet, const PairNetwork::Norm& norm) {
  add(jet, norm.bias.values.data());
  centre(jet.value);
  centre(jet.slope);
  const size_t width = jet.value.size();
  const auto mean_product = [&](const std::vector<double>& other) {
    return std::inner_product(jet.value.begin(), jet.value.end(), other.begin(), 0.0) / width;
  };
  const double factor = 1 / std::sqrt(mean_product(jet.value) + norm.epsilon);
  scale(jet, 0, width, {factor, -factor * factor * factor * mean_product(jet.slope)});
  for (size_t i = 0; i < width; ++i) scale(jet, i, i + 1, {norm.gain.values[i], 0});
  add(jet, norm.shift.values.data());
}

void activate_all(Jet& jet, Activation activation) {
  for (size_t i = 0; i < jet.value.size(); ++i) {
    const Sloped<double> activated = activate(activation, jet.value[i]);
    jet.value[i] = activated.value;
    jet.slope[i] *= activated.slope;
  }
}

Jet bessel_functions(const Tensor& frequencies, Sloped<double> t) {
  Jet jet;
  for (const double frequency : frequencies.values) append(jet, bessel(frequency, t));
  return jet;
}

void add_product(Jet& result, const Jet& jet, const double* matrix) {
  const size_t outputs = result.value.size();
  size_t i = 0;
  // Fitting spends its time here. Four rows at a time save reading and writing the sums.
  for (; i + 4 <= jet.value.size(); i += 4) {
    const double *a = matrix + i * outputs, *b = a + outputs, *c = b + outputs, *d = c + outputs;
    const double v[] = {jet.value[i], jet.value[i + 1], jet.value[i + 2], jet.value[i + 3]};
    const double s[] = {jet.slope[i], jet.slope[i + 1], jet.slope[i + 2], jet.slope[i + 3]};
    double* __restrict values = result.value.data();
    double* __restrict slopes = result.slope.data();
    for (size_t o = 0; o < outputs; ++o) {
      const double m[] = {a[o], b[o], c[o], d[o]};
      values[o] = values[o] + v[0] * m[0] + v[1] * m[1] + v[2] * m[2] + v[3] * m[3];
      slopes[o] = slopes[o] + s[0] * m[0] + s[1] * m[1] + s[2] * m[2] + s[3] * m[3];
    }
  }
  for (; i < jet.value.size(); ++i) {
    const double* row = matrix + i * outputs;
    const double value = jet.value[i], slope = jet.slope[i];
    for (size_t o = 0; o < outputs; ++o) {
      result.value[o] += value * row[o];
      result.slope[o] += slope * row[o];
    }
  }
}

Jet zeros(size_t size) { return {std::vector<double>(size), std::vector<double>(size)}; }

Jet embed(const PairBasis::Bessels& bessels, int, const RadialPair& pair, double r) {
  Jet waves = bessel_functions(bessels.frequencies, {r / pair.length, 1 / pair.length});
  scale(waves, 0, waves.value.size(), polynomial_envelope(r, pair.length, bessels.power));
  Jet result = zeros(bessels.receivers.shape[2]);
  add_product(result, waves, bessels.receivers.slice(pair.receiver));
  add_product(result, waves, bessels.senders.slice(pair.sender));
  return result;
}

Jet embed(const PairBasis::Bumps& bumps, int elements, const RadialPair& pair, double r) {
  Jet jet;
  for (const double start : bumps.starts.values) append(jet, bump(r, pair.length, start, bumps.width));
  Jet result = zeros(bumps.weights.shape[2]);
  add_product(result, jet, bumps.weights.slice(pair.receiver * elements + pair.sender));
  return result;
}

Jet hidden_before_last_envelope(const Radial& radial, const RadialPair& pair, double r) {
  Jet jet = bessel_functions(radial.frequencies, transformed(radial, pair, r));
  if (!radial.envelope_last) scale(jet, 0, jet.value.size(), envelope(radial, pair, r));
  const std::optional<PairNetwork>& network = radial.pair_network;
  for (size_t layer = 0; layer + 1 < radial.layers.size(); ++layer) {
    jet = multiply(jet, radial.layers[layer]);
    if (network && layer == 0) {
      add(jet, network->receivers.slice(pair.receiver));
      add(jet, network->senders.slice(pair.sender));
    }
    if (network) normalise(jet, network->norms[layer]);
    activate_all(jet, radial.activation);
  }
  if (network) append(jet, {1, 0});  // for the last layer's bias
  return jet;
}

}  // namespace

RadialPair radial_pair(const Radial& radial, int receiver, int sender) {
  const double length = radial.transform ? radial.transform->lengths.slice(receiver)[sender] : 1;
  return radial.pair_network ? RadialPair{length, receiver, sender} : RadialPair{length, 0, 0};
}

double pair_cutoff(const Radial& radial, const RadialPair& pair) {
  return radial.transform && radial.transform->kind == PairTransform::Kind::cutoffs ? pair.length : radial.cutoff;
}

std::vector<double> joints_of(const Radial& radial, const RadialPair&) {
  return radial.onset > 0 ? std::vector{radial.onset} : std::vector<double>{};
}

std::vector<double> joints_of(const PairBasis& basis, const RadialPair& pair) {
  const auto* bumps = std::get_if<PairBasis::Bumps>(&basis.embedding);
  if (!bumps) return {};
  constexpr double kSame = 1e-9;  // one bump ends where another starts, but for rounding
  std::vector<double> joints;
  for (const double start : bumps->starts.values) {
    for (const double x : {start, start + bumps->width}) {
      if (x > kSame && x < 1 - kSame) joints.push_back(x * pair.length);
    }
  }
  std::sort(joints.begin(), joints.end());
  const auto same = [&](double a, double b) { return b - a < kSame * pair.length; };
  joints.erase(std::unique(joints.begin(), joints.end(), same), joints.end());
  return joints;
}

RadialPair radial_pair(const PairBasis& basis, int receiver, int sender) {
  return {basis.cutoffs.slice(receiver)[sender], receiver, sender};
}

Jet radial_hidden(const PairBasis& basis, const RadialPair& pair, double r) {
  Jet jet = std::visit([&](const auto& each) { return embed(each, basis.cutoffs.shape[0], pair, r); }, basis.embedding);
  for (const Tensor& layer : basis.layers) {
    jet = multiply(jet, layer);
    activate_all(jet, basis.activation);
  }
  return jet;
}

Jet multiply(const Jet& jet, const Tensor& matrix) {
  Jet result = zeros(matrix.shape[1]);
  add_product(result, jet, matrix.values.data());
  return result;
}

void multiply_by_power(Jet& jet, size_t begin, size_t end, double r, int power) {
  scale(jet, begin, end, {std::pow(r, power), power * std::pow(r, power - 1)});
}

Jet radial_hidden(const Radial& radial, const RadialPair& pair, double r) {
  Jet jet = hidden_before_last_envelope(radial, pair, r);
  if (radial.envelope_last) scale(jet, 0, jet.value.size(), envelope(radial, pair, r));
  return jet;
}

Jet edge_density(const Density& density, const RadialPair& pair, double r) {
  const Radial& radial = density.radial;
  const Jet y = multiply(hidden_before_last_envelope(radial, pair, r), radial.layers.back());
  const Sloped<double> squashed = activate(Activation::tanh, y.value[0] * y.value[0]);
  Jet jet{{squashed.value}, {squashed.slope * 2 * y.value[0] * y.slope[0]}};
  if (radial.envelope_last) scale(jet, 0, 1, envelope(radial, pair, r));
  return jet;
}

}  // namespace freshet
