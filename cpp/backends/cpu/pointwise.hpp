// The cheap operators: gates, seeds, normalisation and sums over pairs.
#pragma once

#include "backends/cpu/vector.hpp"

namespace freshet::cpu::FRESHET_ISA {

template <class T>
void run(const Gating& kernel, bool backward, const Operands<T>& operands, const Scratch<T>&) {
  for (int atom = operands.first; atom < operands.first + operands.count; ++atom) {
    if (backward && !kernel.covers_input && !operands.accumulate)
      clear(operands.input_adjoint[atom], kernel.input_width);
    for (const GatePart& part : kernel.parts) {
      for (int c = 0; c < part.channels; ++c) {
        if (backward) {
          part.backward(operands.input[atom], operands.output_adjoint[atom], operands.input_adjoint[atom], c,
                        operands.accumulate);
        } else {
          part.forward(operands.input[atom], operands.output[atom], c);
        }
      }
    }
  }
}

template <class T>
void write_scalar(T* row, T value, bool accumulate) {
  if (!accumulate) clear(row, kPanel<T>);
  *row += value;
}

template <class T>
void run(const Seed&, bool, const Operands<T>& operands, const Scratch<T>&) {
  for (int atom = operands.first; atom < operands.first + operands.count; ++atom) {
    write_scalar(operands.output[atom], operands.seeds ? T(operands.seeds[atom]) : 1, false);
  }
}

template <class T>
void run(const Scaling& kernel, bool backward, const Operands<T>& operands, const Scratch<T>&) {
  const int count = kernel.width / kLanes<T>;
  for (int atom = operands.first; atom < operands.first + operands.count; ++atom) {
    const T scale = 1 / (T(kernel.offset) + T(kernel.slope) * *operands.divisor[atom]);
    Vector<T>* output = vectors(operands.output[atom]);
    if (!backward) {
      const Vector<T>* input = vectors(operands.input[atom]);
      for (int v = 0; v < count; ++v) output[v] = scale * input[v];
      continue;
    }
    const Vector<T>* output_adjoint = vectors(operands.output_adjoint[atom]);
    Vector<T>* input_adjoint = vectors(operands.input_adjoint[atom]);
    Vector<T> sum{};
    for (int v = 0; v < count; ++v) {
      sum += output_adjoint[v] * output[v];
      write(input_adjoint[v], scale * output_adjoint[v], operands.accumulate);
    }
    write_scalar(operands.divisor_adjoint[atom], -T(kernel.slope) * scale * sum_of_lanes<T>(sum),
                 operands.accumulate_divisor);
  }
}

template <class T>
void run(const PairSum&, bool backward, const Operands<T>& operands, const Scratch<T>&) {
  const Edges<T>& edges = operands.edges;
  for (int atom = operands.first; atom < operands.first + operands.count; ++atom) {
    double sum = 0;
    for (Offset e = edges.starts[atom]; e < edges.starts[atom] + edges.counts[atom]; ++e) {
      const Sloped<T> term = pair_term(operands, atom, e);
      sum += term.value;
      if (backward) edges.adjoints[e].length += *operands.output_adjoint[atom] * term.slope;
    }
    if (!backward) write_scalar(operands.output[atom], T(sum), false);
  }
}

}  // namespace freshet::cpu::FRESHET_ISA
