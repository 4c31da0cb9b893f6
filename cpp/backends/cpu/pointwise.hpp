// The cheap steps: row operators, seeds and sums over pairs.
#pragma once

#include "backends/cpu/lanes.hpp"
#include "backends/cpu/prepared_edges.hpp"
#include "math/pair_term.hpp"

namespace freshet::cpu::FRESHET_ISA {

template <class Body, class T>
void run_rows(const std::vector<Body>& parts, bool backward, const Operands<T> operands) {
  for (int row = operands.first; row < operands.first + operands.count; ++row) {
    // A copy, so that its fields stay in registers while the row is written.
    for (const Body part : parts) {
      backward ? part.template backward<Lanes<T>>(operands, row) : part.template forward<Lanes<T>>(operands, row);
    }
  }
}

template <class T>
void run(const RowKernel& kernel, bool backward, Operands<T> operands, const Scratch<T>&) {
  if (kernel.on_edges) operands.first = 0, operands.count = *operands.edge_rows.count;
  std::visit([&](const auto& parts) { run_rows(parts, backward, operands); }, kernel.parts);
}

template <class T>
void run(const Copy& kernel, bool backward, const Operands<T>& operands, const Scratch<T>&) {
  for (int atom = operands.first; atom < operands.first + operands.count; ++atom) {
    backward ? kernel.backward<Lanes<T>>(operands, atom) : kernel.forward<Lanes<T>>(operands, atom);
  }
}

template <class T>
void apply_layer(const DirectLayer<T>& given, const Operands<T>& operands, const Samples<T>& samples) {
  const DirectLayer<T> layer = given;
  for (int index = 0; index < *samples.rows / samples.rows_per_sample; ++index) {
    layer.template apply<Lanes<T>>(operands, samples, index);
  }
}

template <class T>
void run(const Seed& kernel, bool, const Operands<T>& operands, const Scratch<T>&) {
  for (int atom = operands.first; atom < operands.first + operands.count; ++atom) {
    for (int m = 0; m < kernel.components; ++m) {
      const T seed = operands.seeds ? T(operands.seeds[Offset(atom) * kernel.components + m]) : 1;
      Lanes<T>::write_scalar(operands.output[atom] + m * kPanel<T>, seed, false);
    }
  }
}

template <class T>
void run(const PairSum& kernel, bool backward, const Operands<T>& operands, const Scratch<T>& scratch) {
  const Edges<T>& edges = operands.edges;
  for (int atom = operands.first; atom < operands.first + operands.count; ++atom) {
    double sum = 0;
    const int count = edges.counts[atom];
    const EdgeFactors<T> factors{scratch.reals, EdgeFactors<T>::capacity_for(count)};
    if (kernel.density) find_rows(operands, atom, false, scratch.edges, factors);
    for (int i = 0; i < count; ++i) {
      const Offset e = edges.starts[atom] + i;
      const Sloped<T> term = kernel.density ? factors.blend(i, operands.table.coefficients + scratch.edges[i].row)
                                            : pair_term(operands, atom, e);
      sum += term.value;
      if (backward) edges.adjoints[e].length += *operands.output_adjoint[atom] * term.slope;
    }
    if (!backward) Lanes<T>::write_scalar(operands.output[atom], T(sum), false);
  }
}

}  // namespace freshet::cpu::FRESHET_ISA
