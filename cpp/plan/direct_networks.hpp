// Radial networks that run for each edge, where a table for each pair of elements would cost too much.
//
// A few receivers at a time get a table with a row for each of their edges, which kernels read as they read splines.
// Nothing is fitted, and a pair keeps only what the model holds for it.
#pragma once

#include <algorithm>
#include <deque>

#include "math/direct_network.hpp"
#include "plan/radial_functions.hpp"
#include "plan/weight_memory.hpp"

namespace freshet {

// Which of the program's radial tables a kernel reads, if any.
struct TableReader {
  int table = -1, first_column = 0;
};

// Work memory, for tiles of up to `atoms` receivers with up to `edges` edges each.
template <class T>
struct DirectWork {
  size_t atoms, edges;
  T* tile;  // has tile_size()
  T* chunk;
  size_t chunk_size;
};

template <class T>
class DirectNetworks {
 public:
  // `tables` has null for those that keep their splines.
  DirectNetworks(const Program& program, const std::vector<const RadialFunctions*>& tables,
                 std::vector<TableReader> readers, bool tensor_cores, WeightMemory& memory);
  DirectNetworks(const DirectNetworks&) = delete;

  void set_species(const std::vector<int>& element_of_species);

  // Its kernels are the networks' linear maps.
  const Program& maps() const { return maps_; }
  size_t bytes() const;

  // These two are in entries. The pair basis's table lasts for a tile, since many steps read it.
  size_t tile_size(size_t atoms, size_t edges) const;
  // For any other table of so many receivers.
  size_t chunk_size(size_t atoms, size_t edges) const;

  // Runs any of the program's steps through launch(operands), after making the table that it reads.
  // `device` has sample(basis, operands, samples), apply(layer, operands, samples) and multiply(kernel, operands).
  template <class Device, class Launch>
  void run(const Step& step, Operands<T> operands, const DirectWork<T>& work, const Device& device,
           Launch launch) const {
    const TableReader reader = readers_[step.kernel];
    if (reader.table < 0 || !networks_[reader.table]) return launch(operands);
    const Network& network = *networks_[reader.table];
    if (network.is_pair_basis) {
      const Layout layout = lay_out(network, work.atoms, work.edges, 2);
      if (step.kernel == edge_setup_ && !step.backward) fill(network, layout, work.tile, operands, device);
      return launch(reading(layout, work.tile, reader.first_column, operands));
    }
    const int rows_per_sample = step.backward ? 2 : 1, end = operands.first + operands.count;
    const int atoms = atoms_in_chunk(network, work, rows_per_sample, operands.count);
    const Layout layout = lay_out(network, atoms, work.edges, rows_per_sample);
    for (; operands.first < end; operands.first += atoms) {
      operands.count = std::min(atoms, end - operands.first);
      fill(network, layout, work.chunk, operands, device);
      launch(reading(layout, work.chunk, 0, operands));
    }
  }

 private:
  struct Network {
    DistanceBasis basis{};
    std::vector<DirectLayer<T>> layers;
    int first_map = 0;  // one leads to each further layer, and then one to each group of columns
    std::vector<int> groups;
    int hidden_width = 0, columns = 0;
    bool is_pair_basis = false;
  };
  // Where things start in the work memory. The table is first.
  struct Layout {
    int rows_per_sample;
    size_t rows, hidden[2], basis, samples, first_rows, size;
  };

  Network describe(const RadialFunctions& functions);
  void add_layers(Network& network, const Radial& radial, int elements);
  void add_layers(Network& network, const PairBasis& basis, int elements);
  void add_layer(Network& network, const Tensor& matrix, Activation activation);
  void add_map(Tensor matrix, int inputs);
  const T* keep_padded(const std::vector<double>& rows, int channels);
  template <class Entry>
  const Entry* keep(std::vector<WeightArray<Entry>>& arrays, const std::vector<Entry>& values);
  int padded(int channels) const { return (channels + maps_.panel - 1) / maps_.panel * maps_.panel; }

  Layout lay_out(const Network& network, size_t atoms, size_t edges, int rows_per_sample) const;
  int atoms_in_chunk(const Network& network, const DirectWork<T>& work, int rows_per_sample, int atoms) const;

  static Samples<T> samples_in(const Layout& layout, T* memory) {
    int* numbers = reinterpret_cast<int*>(memory + layout.first_rows);
    return {reinterpret_cast<Sample<T>*>(memory + layout.samples), numbers + 1, numbers, layout.rows_per_sample};
  }

  static Operands<T> reading(const Layout& layout, T* memory, int first_column, Operands<T> operands) {
    operands.table.coefficients = memory + layout.rows * first_column;
    operands.table.rows = int(layout.rows);
    operands.direct = {samples_in(layout, memory).first_rows, layout.rows_per_sample};
    return operands;
  }

  template <class Device>
  void fill(const Network& network, const Layout& layout, T* memory, Operands<T> operands, const Device& device) const {
    const Samples<T> samples = samples_in(layout, memory);
    operands.edge_rows = {nullptr, nullptr, samples.rows, int(layout.rows)};
    operands.accumulate[0] = false;
    operands.output = {memory + layout.basis, 0, network.basis.functions + 1};
    device.sample(network.basis, operands, samples);
    int map = network.first_map;
    const auto multiply = [&] {
      operands.weights = map_weights_[map].data();
      device.multiply(map++, operands);
    };
    for (size_t i = 0; i < network.layers.size(); ++i) {
      const DirectLayer<T>& layer = network.layers[i];
      operands.inputs[0] = operands.output;
      operands.output = {memory + layout.hidden[i % 2], 0, network.hidden_width};
      if (i > 0) multiply();
      if (layer.is_density) operands.inputs[0] = operands.output, operands.output = {memory, 0, 1};
      device.apply(layer, operands, samples);
    }
    operands.inputs[0] = operands.output;
    for (const int columns : network.groups) {
      operands.output = {memory, 0, columns};
      multiply();
      memory += layout.rows * columns;
    }
  }

  WeightMemory& memory_;
  bool tensor_cores_;
  int edge_setup_;
  std::vector<TableReader> readers_;
  Program maps_{};
  std::deque<Tensor> matrices_;  // which the maps point to
  std::vector<std::optional<Network>> networks_;
  WeightArray<int> element_of_species_;
  std::vector<WeightArray<T>> map_weights_, layer_weights_;
  std::vector<WeightArray<double>> basis_constants_;
};

}  // namespace freshet
