// Linear maps: a matrix product whose rows are the tile's atoms times a block's components, or its edges.
#pragma once

#include "backends/cpu/vector.hpp"

namespace freshet::cpu::FRESHET_ISA {

// One panel of output channels for R rows, starting at `first`, with the sums in registers.
template <int R, class T>
void multiply_panel(const Map& map, const Map::Target& target, const Operands<T>& operands, int channel, int first) {
  const int species = operands.species[operands.first];
  int atoms[R], components[R];
  for (int r = 0, atom = first / target.components, m = first % target.components; r < R; ++r) {
    atoms[r] = operands.first + atom;
    components[r] = m;
    if (++m == target.components) m = 0, ++atom;
  }
  Vector<T> bias[2] = {};
  for (const Map::Weight& weight : target.biases) {
    for (int v = 0; v < 2; ++v) bias[v] += vectors(operands.weights + map.locate(weight, species) + channel)[v];
  }
  Vector<T> left[R], right[R];
  FRESHET_UNROLL
  for (int r = 0; r < R; ++r) left[r] = bias[0], right[r] = bias[1];
  for (const Map::Source& source : target.sources) {
    const Vector<T>* matrix =
        vectors(operands.weights + map.locate(source.matrix, species) + channel * source.channels);
    const T* inputs[R];
    FRESHET_UNROLL
    for (int r = 0; r < R; ++r)
      inputs[r] = operands.inputs[0][atoms[r]] + source.offset + components[r] * source.channels;
    const Offset depth = source.channels;
    _Pragma("GCC unroll 2") for (Offset k = 0; k < depth; ++k) {
      const Vector<T> of_left = matrix[2 * k], of_right = matrix[2 * k + 1];
      FRESHET_UNROLL
      for (int r = 0; r < R; ++r) {
        left[r] += inputs[r][k] * of_left;
        right[r] += inputs[r][k] * of_right;
      }
    }
  }
  FRESHET_UNROLL
  for (int r = 0; r < R; ++r) {
    Vector<T>* output = vectors(operands.output[atoms[r]] + target.offset + components[r] * target.channels + channel);
    write(output[0], left[r], operands.accumulate[0]);
    write(output[1], right[r], operands.accumulate[0]);
  }
}

template <int R, class T>
void multiply_rows(const Map& map, const Map::Target& target, const Operands<T>& operands, int first, int rows) {
  if constexpr (R > 1) {
    if (rows < R) return multiply_rows<R - 1>(map, target, operands, first, rows);
  }
  for (int channel = 0; channel < target.channels; channel += kPanel<T>) {
    multiply_panel<R>(map, target, operands, channel, first);
  }
}

template <class T>
void run(const Map& map, bool, Operands<T> operands, const Scratch<T>&) {
  if (map.on_edges) operands.first = 0, operands.count = *operands.edge_rows.count;
  constexpr int kMostRows = kRegisters == 32 ? 8 : 6;
  for (const Map::Target& target : map.targets) {
    if (operands.accumulate[0] && target.sources.empty() && target.biases.empty()) continue;
    const int rows = operands.count * target.components;
    for (int first = 0, pieces = (rows + kMostRows - 1) / kMostRows; pieces > 0; --pieces) {
      const int count = (rows - first) / pieces;
      multiply_rows<kMostRows>(map, target, operands, first, count);
      first += count;
    }
  }
}

}  // namespace freshet::cpu::FRESHET_ISA
