#include "plan/direct_networks.hpp"

#include <utility>

#include "plan/kernel_weights.hpp"
#include "plan/weight_tiles.hpp"
#include "support/host_memory.hpp"

namespace freshet {
namespace {

// Arrays in the work memory start at multiples of this many entries.
constexpr size_t kAlignment = 64;

size_t aligned(size_t entries) { return (entries + kAlignment - 1) / kAlignment * kAlignment; }

Tensor columns_of(const Tensor& matrix, int first, int count) {
  Tensor part{{matrix.shape[0], count}, {}};
  for (int row = 0; row < matrix.shape[0]; ++row) {
    part.values.insert(part.values.end(), matrix.slice(row) + first, matrix.slice(row) + first + count);
  }
  return part;
}

Tensor with_last_row_at(Tensor matrix, int row) {
  const size_t columns = matrix.shape[1];
  matrix.values.insert(matrix.values.end() - columns, (row + 1 - matrix.shape[0]) * columns, 0);
  matrix.shape[0] = row + 1;
  return matrix;
}

Tensor identity(int size) {
  Tensor matrix{{size, size}, std::vector<double>(size_t(size) * size)};
  for (size_t i = 0; i < size_t(size); ++i) matrix.values[i * size + i] = 1;
  return matrix;
}

// For each element, the matrix and then its own row.
std::vector<double> with_own_rows(const std::vector<double>& matrix, const Tensor& rows) {
  std::vector<double> all;
  for (int element = 0; element < rows.shape[0]; ++element) {
    all.insert(all.end(), matrix.begin(), matrix.end());
    all.insert(all.end(), rows.slice(element), rows.slice(element) + rows.shape[1]);
  }
  return all;
}

}  // namespace

template <class T>
DirectNetworks<T>::DirectNetworks(const Program& program, const std::vector<const RadialFunctions*>& tables,
                                  std::vector<TableReader> readers, bool tensor_cores, WeightMemory& memory)
    : memory_(memory),
      tensor_cores_(tensor_cores),
      edge_setup_(program.edge_setup),
      readers_(std::move(readers)),
      element_of_species_(memory, program.model->elements.size()) {
  maps_.model = program.model;
  maps_.panel = program.panel;
  for (const RadialFunctions* functions : tables) {
    networks_.push_back(functions ? std::optional(describe(*functions)) : std::nullopt);
  }
}

template <class T>
void DirectNetworks<T>::set_species(const std::vector<int>& element_of_species) {
  element_of_species_.write(0, element_of_species.data(), element_of_species.size());
}

template <class T>
size_t DirectNetworks<T>::bytes() const {
  size_t sum = element_of_species_.bytes();
  for (const auto* arrays : {&map_weights_, &layer_weights_}) {
    for (const WeightArray<T>& array : *arrays) sum += array.bytes();
  }
  for (const WeightArray<double>& array : basis_constants_) sum += array.bytes();
  return sum;
}

template <class T>
template <class Entry>
const Entry* DirectNetworks<T>::keep(std::vector<WeightArray<Entry>>& arrays, const std::vector<Entry>& values) {
  arrays.emplace_back(memory_, values.size()).write(0, values.data(), values.size());
  return arrays.back().data();
}

template <class T>
const T* DirectNetworks<T>::keep_padded(const std::vector<double>& rows, int channels) {
  const size_t count = rows.size() / channels, width = padded(channels);
  require_host_memory(count * width * sizeof(T));
  std::vector<T> values(count * width);
  for (size_t row = 0; row < count; ++row) std::copy_n(&rows[row * channels], channels, &values[row * width]);
  return keep(layer_weights_, values);
}

// `inputs` includes the padding.
template <class T>
void DirectNetworks<T>::add_map(Tensor matrix, int inputs) {
  const int outputs = padded(matrix.shape[1]);
  matrix.shape.insert(matrix.shape.begin(), 1);
  Map map;
  map.on_edges = true;
  const Map::Weight weight = map.reserve(matrices_.emplace_back(std::move(matrix)), size_t(inputs) * outputs);
  map.targets.push_back({0, outputs, 1, {{0, inputs, weight}}, {}});
  if (tensor_cores_) consider_tiles(map);
  std::vector<T> weights(map.shared_size);
  pack_shared(maps_, maps_.kernels.emplace_back(std::move(map)), weights.data());
  keep(map_weights_, weights);
}

// The first layer's matrices are left to the caller.
template <class T>
void DirectNetworks<T>::add_layer(Network& network, const Tensor& matrix, Activation activation) {
  DirectLayer<T> layer{};
  layer.channels = matrix.shape.back();
  layer.width = padded(layer.channels);
  layer.functions = network.basis.functions;
  layer.activation = activation;
  if (!network.layers.empty())
    add_map(matrix, network.layers.back().width + network.layers.back().appends_one * maps_.panel);
  network.layers.push_back(layer);
}

template <class T>
void DirectNetworks<T>::add_layers(Network& network, const Radial& radial, int) {
  DistanceBasis& basis = network.basis;
  basis.functions = radial.frequencies.shape[0];
  basis.constants = keep(basis_constants_, radial.frequencies.values);
  basis.cutoff = radial.cutoff, basis.power = radial.power, basis.onset = radial.onset;
  basis.envelope_last = radial.envelope_last;
  if (const auto& transform = radial.transform) {
    basis.kind = transform->kind == PairTransform::Kind::agnesi ? DistanceBasis::Kind::agnesi_bessels
                                                                : DistanceBasis::Kind::scaled_bessels;
    basis.lengths = keep(basis_constants_, transform->lengths.values);
    basis.a = transform->a, basis.q = transform->q, basis.p = transform->p;
  }

  const bool has_hidden_layers = radial.layers.size() > 1;
  const Tensor first = has_hidden_layers ? radial.layers[0] : identity(basis.functions);
  add_layer(network, first, has_hidden_layers ? radial.activation : Activation::identity);
  for (size_t i = 1; i + 1 < radial.layers.size(); ++i) add_layer(network, radial.layers[i], radial.activation);
  DirectLayer<T>& embedding = network.layers[0];
  if (!radial.pair_network) {
    embedding.matrices[0] = {keep_padded(first.values, embedding.channels), 0, 0};
    return;
  }

  const PairNetwork& pairs = *radial.pair_network;
  const Offset size = Offset(++embedding.functions) * embedding.width;
  const std::vector<double> zeros(first.values.size());
  embedding.matrices[0] = {keep_padded(with_own_rows(first.values, pairs.receivers), embedding.channels), size, 0};
  embedding.matrices[1] = {keep_padded(with_own_rows(zeros, pairs.senders), embedding.channels), 0, size};
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const PairNetwork::Norm& norm = pairs.norms[i];
    DirectLayer<T>& layer = network.layers[i];
    std::vector<double> rows;
    for (const Tensor* row : {&norm.bias, &norm.gain, &norm.shift})
      rows.insert(rows.end(), row->values.begin(), row->values.end());
    rows.insert(rows.end(), layer.channels, 1);
    layer.norm = keep_padded(rows, layer.channels);
    layer.epsilon = T(norm.epsilon);
  }
  network.layers.back().appends_one = true;
}

template <class T>
void DirectNetworks<T>::add_layers(Network& network, const PairBasis& pairs, int elements) {
  const auto* bessels = std::get_if<PairBasis::Bessels>(&pairs.embedding);
  const auto* bumps = std::get_if<PairBasis::Bumps>(&pairs.embedding);
  const Tensor &constants = bessels ? bessels->frequencies : bumps->starts,
               &first = bessels ? bessels->receivers : bumps->weights;
  network.is_pair_basis = true;
  DistanceBasis& basis = network.basis;
  basis.kind = bessels ? DistanceBasis::Kind::scaled_bessels : DistanceBasis::Kind::bumps;
  basis.functions = constants.shape[0];
  basis.constants = keep(basis_constants_, constants.values);
  basis.lengths = keep(basis_constants_, pairs.cutoffs.values);

  add_layer(network, first, Activation::identity);
  DirectLayer<T>& embedding = network.layers[0];
  const Offset size = Offset(embedding.functions) * embedding.width;
  if (bessels) {
    basis.power = bessels->power;
    embedding.matrices[0] = {keep_padded(first.values, embedding.channels), size, 0};
    embedding.matrices[1] = {keep_padded(bessels->senders.values, embedding.channels), 0, size};
  } else {
    basis.bump_width = bumps->width;
    embedding.matrices[0] = {keep_padded(first.values, embedding.channels), elements * size, size};
  }
  for (const Tensor& layer : pairs.layers) add_layer(network, layer, pairs.activation);
}

template <class T>
auto DirectNetworks<T>::describe(const RadialFunctions& functions) -> Network {
  Network network;
  network.first_map = int(maps_.kernels.size());
  network.columns = functions.columns();
  network.basis.elements = int(maps_.model->elements.size());
  network.basis.element_of_species = element_of_species_.data();
  std::visit([&](const auto* each) { add_layers(network, *each, network.basis.elements); }, functions.network());

  const DirectLayer<T> hidden = network.layers.back();
  const auto reading_hidden = [&](Tensor matrix) {
    return hidden.appends_one ? with_last_row_at(std::move(matrix), hidden.width) : matrix;
  };
  if (const Density* density = functions.density()) {
    add_layer(network, reading_hidden(density->radial.layers.back()), Activation::identity);
    network.layers.back().is_density = true;
  } else {
    network.groups = functions.groups();
    int first = 0;
    for (const int columns : network.groups) {
      add_map(reading_hidden(columns_of(functions.layer(), first, columns)),
              hidden.width + hidden.appends_one * maps_.panel);
      first += columns;
    }
  }
  network.layers.back().takes_last_factor = true;
  for (const DirectLayer<T>& layer : network.layers) {
    network.hidden_width = std::max(network.hidden_width, layer.width + layer.appends_one * maps_.panel);
  }
  return network;
}

template <class T>
auto DirectNetworks<T>::lay_out(const Network& network, size_t atoms, size_t edges, int rows_per_sample) const
    -> Layout {
  const size_t samples = atoms * edges + kSpareSamples, rows = samples * rows_per_sample;
  size_t size = 0;
  const auto take = [&](size_t entries) { return std::exchange(size, size + aligned(entries)); };
  take(rows * network.columns);
  return {rows_per_sample,
          rows,
          {take(rows * network.hidden_width), take(rows * network.hidden_width)},
          take(rows * (network.basis.functions + 1)),
          take(samples * sizeof(Sample<T>) / sizeof(T)),
          take(atoms + 1),
          size};
}

// Chunks are of about equal size.
template <class T>
int DirectNetworks<T>::atoms_in_chunk(const Network& network, const DirectWork<T>& work, int rows_per_sample,
                                      int atoms) const {
  const auto size_of = [&](int count) { return lay_out(network, count, work.edges, rows_per_sample).size; };
  for (int chunks = std::max<int>(1, size_of(atoms) / work.chunk_size);; ++chunks) {
    const int count = (atoms + chunks - 1) / chunks;
    if (count == 1 || size_of(count) <= work.chunk_size) return count;
  }
}

template <class T>
size_t DirectNetworks<T>::tile_size(size_t atoms, size_t edges) const {
  for (const std::optional<Network>& network : networks_) {
    if (network && network->is_pair_basis) return lay_out(*network, atoms, edges, 2).size;
  }
  return 0;
}

template <class T>
size_t DirectNetworks<T>::chunk_size(size_t atoms, size_t edges) const {
  size_t size = 0;
  for (const std::optional<Network>& network : networks_) {
    if (network && !network->is_pair_basis) size = std::max(size, lay_out(*network, atoms, edges, 2).size);
  }
  return size;
}

template class DirectNetworks<float>;
template class DirectNetworks<double>;

}  // namespace freshet
