#include "plan/radial_functions.hpp"

#include <algorithm>

#include "plan/principal_axes.hpp"
#include "support/host_memory.hpp"

namespace freshet {
namespace {

bool reads_elements(const Radial& radial) { return radial.transform || radial.pair_network; }

// With solid harmonics, paths of degree l read a copy of the hidden vector times r^l.
int hidden_copies(const Convolution& kernel) { return kernel.op->solid_harmonics ? kernel.edge_degree + 1 : 1; }

Jet hidden_vector(const Convolution& kernel, const RadialPair& pair, double r) {
  const Jet hidden = radial_hidden(kernel.op->radial, pair, r);
  Jet all = hidden;
  for (int power = 1; power < hidden_copies(kernel); ++power) {
    all.value.insert(all.value.end(), hidden.value.begin(), hidden.value.end());
    all.slope.insert(all.slope.end(), hidden.slope.begin(), hidden.slope.end());
    multiply_by_power(all, all.value.size() - hidden.value.size(), all.value.size(), r, power);
  }
  return all;
}

// The radial network's last layer, from hidden_vector() to the table's columns.
Tensor last_layer(const Convolution& kernel, const Model& model) {
  const Tensor& layer = kernel.op->radial.layers.back();
  const int hidden = layer.shape[0], inputs = hidden * hidden_copies(kernel);
  const Blocks& blocks = model.values[kernel.op->output];
  std::vector<int> starts{0};
  for (const Block& block : blocks) starts.push_back(starts.back() + block.channels);
  Tensor result{{inputs, kernel.columns}, std::vector<double>(size_t(inputs) * kernel.columns)};
  for (const Convolution::Group& group : kernel.groups) {
    int column = group.first_column;
    for (const Convolution::Path& path : group.paths) {
      const size_t first = kernel.op->solid_harmonics ? hidden * path.edge_degree : 0;
      for (int h = 0; h < hidden; ++h) {
        std::copy_n(layer.slice(h) + starts[path.index], blocks[path.index].channels,
                    &result.values[(first + h) * kernel.columns + column]);
      }
      column += group.channels;
    }
  }
  return result;
}

// The matrices that kernels apply to the pair basis, side by side and with padded channels.
struct PairColumns {
  Tensor matrix;
  std::vector<int> groups;  // the columns of each kernel that has a table

  explicit PairColumns(const Program& program) {
    const int functions = program.model->pair_basis->functions;
    std::vector<std::vector<double>> rows(functions);
    const auto append = [&](const auto* kernel) {
      if (!kernel || !kernel->matrix) return;
      const int channels = kernel->matrix->shape[1] / kernel->blocks;
      groups.push_back(kernel->blocks * kernel->channels);
      require_host_memory(4 * sizeof(double) * functions * (rows[0].size() + groups.back()));
      for (int f = 0; f < functions; ++f) {
        for (int block = 0; block < kernel->blocks; ++block) {
          const double* first = kernel->matrix->slice(f) + block * channels;
          rows[f].insert(rows[f].end(), first, first + channels);
          rows[f].resize(rows[f].size() + kernel->channels - channels);
        }
      }
    };
    for (const Kernel& kernel : program.kernels) {
      append(std::get_if<Tabulated<Activating>>(&kernel));
      append(std::get_if<Tabulated<Projection>>(&kernel));
    }
    matrix.shape = {functions, int(rows[0].size())};
    for (const std::vector<double>& row : rows) matrix.values.insert(matrix.values.end(), row.begin(), row.end());
  }
};

Tensor times_transpose(const Tensor& matrix) {
  const int rows = matrix.shape[0], columns = matrix.shape[1];
  Tensor result{{rows, rows}, std::vector<double>(size_t(rows) * rows)};
  for (int i = 0; i < rows; ++i) {
    for (int j = 0; j <= i; ++j) {
      result.values[size_t(i) * rows + j] = result.values[size_t(j) * rows + i] =
          dot(matrix.slice(i), matrix.slice(j), columns);
    }
  }
  return result;
}

}  // namespace

RadialFunctions::RadialFunctions(const Model& model, const Convolution& kernel)
    : cutoff_(model.cutoff),
      network_(&kernel.op->radial),
      hidden_([&kernel](const RadialPair& pair, double r) { return hidden_vector(kernel, pair, r); }),
      layer_(last_layer(kernel, model)),
      metric_(times_transpose(layer_)),
      may_run_directly_(reads_elements(kernel.op->radial) && !kernel.op->solid_harmonics) {
  for (const Convolution::Group& group : kernel.groups) groups_.push_back(group.columns());
}

RadialFunctions::RadialFunctions(const Model& model, const Density& density)
    : cutoff_(model.cutoff),
      network_(&density.radial),
      hidden_([&density](const RadialPair& pair, double r) { return edge_density(density, pair, r); }),
      layer_{{1, 1}, {1}},
      metric_(layer_),
      groups_{1},
      density_(&density),
      may_run_directly_(reads_elements(density.radial)) {}

RadialFunctions::RadialFunctions(const Program& program) : cutoff_(program.model->cutoff) {
  const PairBasis& basis = *program.model->pair_basis;
  PairColumns columns(program);
  network_ = &basis;
  hidden_ = [&basis](const RadialPair& pair, double r) { return radial_hidden(basis, pair, r); };
  layer_ = std::move(columns.matrix);
  metric_ = times_transpose(layer_);
  groups_ = std::move(columns.groups);
}

RadialPair RadialFunctions::pair_of(int receiver, int sender) const {
  return std::visit([&](const auto* network) { return radial_pair(*network, receiver, sender); }, network_);
}

void RadialFunctions::divide_columns(const std::vector<double>& divisors) {
  for (size_t i = 0; i < layer_.values.size(); ++i) layer_.values[i] /= divisors[i % divisors.size()];
  metric_ = times_transpose(layer_);
}

bool RadialFunctions::varies_with_length_only() const {
  const auto* radial = std::get_if<const Radial*>(&network_);
  return radial && !(*radial)->pair_network && (*radial)->transform &&
         (*radial)->transform->kind == PairTransform::Kind::agnesi;
}

double RadialFunctions::hidden_cost() const {
  const std::vector<Tensor>& layers = std::visit([](const auto* each) -> auto& { return each->layers; }, network_);
  const bool ends_with_columns = std::holds_alternative<const Radial*>(network_) && !density_;
  double cost = 0;
  for (size_t i = 0; i + ends_with_columns < layers.size(); ++i) cost += layers[i].values.size();
  return cost;
}

Curve RadialFunctions::curve(const RadialPair& pair, bool float64, const Poll& poll) const {
  constexpr int kPointsBetweenPolls = 64;
  const auto at = [this, pair, &poll, points = 0](double r) mutable {
    if (points++ % kPointsBetweenPolls == 0) poll();
    return hidden_(pair, r);
  };
  Curve curve{at, metric_, std::visit([&](const auto* network) { return pair_cutoff(*network, pair); }, network_), {}};
  const bool is_pair_basis = std::holds_alternative<const PairBasis*>(network_);
  // An error in a pair basis enters every layer, and does not average out among them.
  if (is_pair_basis) curve.strictness = 4;
  // At its joints only the fourth derivative jumps, so in float32 knots there would just add rows.
  if (!is_pair_basis || float64) {
    curve.joints = std::visit([&](const auto* network) { return joints_of(*network, pair); }, network_);
  }
  return curve;
}

Spline RadialFunctions::fit(const RadialPair& pair, bool float64, const Poll& poll, double strictness) const {
  Curve curve = this->curve(pair, float64, poll);
  curve.strictness *= strictness;
  Spline spline = fit_spline(curve, float64);
  if (curve.end < cutoff_) continue_with_zeros(spline, cutoff_);
  return spline;
}

template <class T>
std::vector<T> RadialFunctions::rows_of(const Spline& spline) const {
  const int rows = spline.rows.shape[0];
  require_host_memory(sizeof(T) * rows * columns());
  std::vector<T> result;
  result.reserve(size_t(rows) * columns());
  std::vector<double> sum;
  int first_column = 0;
  for (const int columns : groups_) {
    for (int row = 0; row < rows; ++row) {
      sum.assign(columns, 0);
      for (int h = 0; h < layer_.shape[0]; ++h) {
        const double factor = spline.rows.slice(row)[h], *weights = layer_.slice(h) + first_column;
        for (int c = 0; c < columns; ++c) sum[c] += factor * weights[c];
      }
      result.insert(result.end(), sum.begin(), sum.end());
    }
    first_column += columns;
  }
  return result;
}

template std::vector<float> RadialFunctions::rows_of(const Spline&) const;
template std::vector<double> RadialFunctions::rows_of(const Spline&) const;

}  // namespace freshet
