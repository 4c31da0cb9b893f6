#include "plan/weights.hpp"

#include <algorithm>
#include <map>

#include "plan/spline_fit.hpp"

namespace freshet {
namespace {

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
  std::vector<double> column(rows);
  for (int c = 0; c < columns; ++c) {
    for (int i = 0; i < rows; ++i) column[i] = matrix.slice(i)[c];
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < rows; ++j) result.values[size_t(i) * rows + j] += column[i] * column[j];
    }
  }
  return result;
}

// Some columns of left * right.
template <class T>
void multiply_columns(const Tensor& left, const Tensor& right, int first_column, int columns, T* result) {
  std::vector<double> sum(columns);
  for (int row = 0; row < left.shape[0]; ++row) {
    std::fill(sum.begin(), sum.end(), 0);
    for (int h = 0; h < right.shape[0]; ++h) {
      const double factor = left.slice(row)[h], *weights = right.slice(h) + first_column;
      for (int c = 0; c < columns; ++c) sum[c] += factor * weights[c];
    }
    result = std::copy(sum.begin(), sum.end(), result);
  }
}

template <class T>
class Packer {
 public:
  Packer(const Program& program, const std::vector<int>& elements, ThreadPool& pool)
      : program_(program), elements_(elements), pool_(pool), species_(int(elements.size())) {}

  PackedWeights<T> run() && {
    packed_.index.species = species_;
    for (const Kernel& kernel : program_.kernels) {
      packed_.index.kernels.emplace_back();
      std::visit([&](const auto& each) { pack(each); }, kernel);
    }
    packed_.reals.shrink_to_fit();
    return std::move(packed_);
  }

 private:
  WeightIndex::Entry& entry() { return packed_.index.kernels.back(); }

  // Zeros, aligned for any load. The pointer lasts until the next call.
  T* append(size_t& place, size_t size) {
    constexpr size_t kAlignment = 32;
    place = (packed_.reals.size() + kAlignment - 1) / kAlignment * kAlignment;
    require_host_memory(2 * size * sizeof(T));
    packed_.reals.resize(place + size);
    return packed_.reals.data() + place;
  }

  void pack(const Map& map) {
    T* weights = append(entry().weights, map.shared_size + species_ * map.species_size);
    const int panel = program_.panel;
    for (const Map::Target& target : map.targets) {
      for (const Map::Source& source : target.sources) {
        const Tensor& tensor = *source.matrix.tensor;
        for (int species = 0; species < (source.matrix.per_species ? species_ : 1); ++species) {
          const double* from = tensor.slice(elements_[species]);
          T* to = weights + map.locate(source.matrix, species);
          for (int row = 0; row < tensor.shape[1]; ++row) {
            for (int column = 0; column < tensor.shape[2]; ++column) {
              const int in = map.transposed ? column : row, out = map.transposed ? row : column;
              to[(size_t(out / panel) * source.channels + in) * panel + out % panel] = T(*from++);
            }
          }
        }
      }
      for (const Map::Weight& bias : target.biases) {
        for (int species = 0; species < species_; ++species) {
          std::copy_n(bias.tensor->slice(elements_[species]), bias.tensor->shape[1],
                      weights + map.locate(bias, species));
        }
      }
    }
  }

  void pack(const Polynomial& kernel) {
    const size_t terms = kernel.terms.size(), panel = program_.panel;
    T* weights = append(entry().weights, species_ * terms * kernel.channels);
    for (int species = 0; species < species_; ++species, weights += terms * kernel.channels) {
      for (size_t t = 0; t < terms; ++t) {
        const std::vector<double> row = kernel.op->coefficients(elements_[species], kernel.terms[t]);
        for (size_t c = 0; c < row.size(); ++c) weights[(c / panel * terms + t) * panel + c % panel] = T(row[c]);
      }
    }
  }

  void pack(const Convolution& kernel) {
    const Tensor layer = last_layer(kernel, *program_.model);
    std::vector<int> groups;
    for (const Convolution::Group& group : kernel.groups) groups.push_back(group.columns());
    tabulate(kernel.op->radial, layer, groups,
             [&](const RadialPair& pair, double r) { return hidden_vector(kernel, pair, r); });
    if (kernel.embedding) embed(*kernel.embedding, kernel.input_width);
  }

  void embed(const Linear& embedding, int width) {
    T* rows = append(entry().weights, size_t(species_) * width);
    const std::vector<int> offsets = block_offsets(padded(program_.model->values[embedding.output], program_.panel));
    for (int species = 0; species < species_; ++species) {
      for (const Linear::Bias& bias : embedding.biases) {
        T* row = rows + size_t(species) * width + offsets[bias.target];
        for (int c = 0; c < bias.weight.shape[1]; ++c) row[c] += T(bias.weight.slice(elements_[species])[c]);
      }
    }
  }

  void pack(const PairSum& kernel) {
    if (kernel.density) {
      tabulate(kernel.density->radial, {{1, 1}, {1}}, {1},
               [&](const RadialPair& pair, double r) { return edge_density(*kernel.density, pair, r); });
      return;
    }
    const size_t size = species_ * species_ * sizeof(PairRepulsion<T>) / sizeof(T);
    auto* pairs = reinterpret_cast<PairRepulsion<T>*>(append(entry().weights, size));
    for (const int receiver : elements_) {
      for (const int sender : elements_) *pairs++ = kernel.repulsion->between<T>(receiver, sender);
    }
  }

  // One spline serves all kernels, so that an edge finds its place in it once.
  void pack(const EdgeSetup&) {
    const PairBasis& basis = *program_.model->pair_basis;
    T* cutoffs = append(entry().weights, size_t(species_) * species_);
    for (const int receiver : elements_) {
      for (const int sender : elements_) *cutoffs++ = T(basis.cutoffs.slice(receiver)[sender]);
    }
    const PairColumns columns(program_);
    tabulate(basis, columns.matrix, columns.groups,
             [&](const RadialPair& pair, double r) { return radial_hidden(basis, pair, r); });
    next_pair_table_ = entry();
  }

  template <class Arithmetic>
  void pack(const Tabulated<Arithmetic>& kernel) {
    if (!kernel.matrix) return;
    entry() = next_pair_table_;
    next_pair_table_.coefficients += size_t(entry().rows) * kernel.blocks * kernel.channels;
  }

  void pack(const Gathering&) {}
  void pack(const Gating&) {}
  void pack(const Scaling&) {}
  void pack(const Seed&) {}

  // Tabulates functions(pair, r) * layer, in groups of columns. Pairs with equal functions share their rows.
  template <class Network, class Functions>
  void tabulate(const Network& radial, const Tensor& layer, const std::vector<int>& groups, Functions functions) {
    const double cutoff = program_.model->cutoff;
    // An error in a pair basis enters every layer, and does not average out among them.
    const double strictness = std::is_same_v<Network, PairBasis> ? 4 : 1;
    // At its joints only the fourth derivative jumps, so in float32 knots there would just add rows.
    const bool with_joints = !std::is_same_v<Network, PairBasis> || sizeof(T) == 8;
    std::map<RadialPair, int> places;
    std::vector<RadialPair> pairs;
    std::vector<int> place_of_pair;
    for (const int receiver : elements_) {
      for (const int sender : elements_) {
        const auto [place, is_new] = places.emplace(radial_pair(radial, receiver, sender), int(pairs.size()));
        if (is_new) pairs.push_back(place->first);
        place_of_pair.push_back(place->second);
      }
    }
    const Tensor metric = times_transpose(layer);
    std::vector<Spline> splines(pairs.size());
    pool_.run(int(pairs.size()), {}, [&](int i, int) {
      const double end = pair_cutoff(radial, pairs[i]);
      const Curve curve{[&](double r) { return functions(pairs[i], r); }, metric, end,
                        with_joints ? joints_of(radial, pairs[i]) : std::vector<double>{}, strictness};
      splines[i] = fit_spline(curve, sizeof(T) == 8);
      if (end < cutoff) continue_with_zeros(splines[i], cutoff);
    });

    std::vector<SplineSpan> spans;
    int rows = 0;
    for (const Spline& spline : splines) {
      spans.push_back({rows, spline.rows.shape[0]});
      rows += int(spline.knots.size());
    }
    entry().spans = packed_.spans.size();
    entry().rows = rows;
    for (const int place : place_of_pair) packed_.spans.push_back(spans[place]);
    T* knots = append(entry().knots, rows);
    for (const Spline& spline : splines) knots = std::copy(spline.knots.begin(), spline.knots.end(), knots);
    T* table = append(entry().coefficients, size_t(rows) * layer.shape[1]);
    pool_.run(int(splines.size()), {}, [&](int i, int) {
      int first_column = 0;
      for (const int columns : groups) {
        T* place = table + size_t(rows) * first_column + size_t(spans[i].first) * columns;
        multiply_columns(splines[i].rows, layer, first_column, columns, place);
        first_column += columns;
      }
    });
  }

  const Program& program_;
  const std::vector<int>& elements_;
  ThreadPool& pool_;
  int species_;
  PackedWeights<T> packed_;
  WeightIndex::Entry next_pair_table_;
};

}  // namespace

template <class T>
PackedWeights<T> pack_weights(const Program& program, const std::vector<int>& elements, ThreadPool& pool) {
  return Packer<T>(program, elements, pool).run();
}

template PackedWeights<float> pack_weights(const Program&, const std::vector<int>&, ThreadPool&);
template PackedWeights<double> pack_weights(const Program&, const std::vector<int>&, ThreadPool&);

}  // namespace freshet
