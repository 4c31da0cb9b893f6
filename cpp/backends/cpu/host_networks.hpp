#pragma once

#include "backends/cpu/instruction_sets.hpp"
#include "plan/direct_networks.hpp"

namespace freshet::cpu {

// How one thread runs the steps of DirectNetworks.
template <class T>
struct HostNetworks {
  const Kernels<T>& kernels;
  const Program& maps;

  void sample(const DistanceBasis& basis, const Operands<T>& operands, const Samples<T>& samples) const {
    int first = 0;
    for (int i = 0; i < operands.count; ++i) {
      const int receiver = operands.first + i;
      const int count = operands.edges.counts[receiver] + (i == operands.count - 1 ? kSpareSamples : 0);
      samples.first_rows[i] = first * samples.rows_per_sample;
      for (int e = 0; e < count; ++e) basis.write_edge(operands, samples, first, receiver, e);
      first += count;
    }
    *samples.rows = first * samples.rows_per_sample;
  }

  void apply(const DirectLayer<T>& layer, const Operands<T>& operands, const Samples<T>& samples) const {
    kernels.apply_layer(layer, operands, samples);
  }

  void multiply(int kernel, const Operands<T>& operands) const {
    kernels.run(maps.kernels[kernel], false, operands, {});
  }
};

}  // namespace freshet::cpu
