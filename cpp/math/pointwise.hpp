// The cheap operators' work for one channel or one edge.
#pragma once

#include "math/activation.hpp"
#include "math/operands.hpp"

namespace freshet {

// Offsets into the rows of a gate's input and output. `source` is -1 for an activated scalar.
struct GatePart {
  int gate, source, target, channels, components;
  Activation activation;
  double scale;

  template <class T>
  FRESHET_INLINE void forward(const T* input, T* output, int c) const {
    const T opening = T(scale) * activate(activation, input[gate + c]).value;
    for (int m = 0; m < components; ++m) {
      output[target + m * channels + c] = source < 0 ? opening : opening * input[source + m * channels + c];
    }
  }

  template <class T>
  FRESHET_INLINE void backward(const T* input, const T* output_adjoint, T* input_adjoint, int c,
                               bool accumulate) const {
    const Sloped<T> opening = activate(activation, input[gate + c]);
    T sum = 0;
    for (int m = 0; m < components; ++m) {
      const T adjoint = T(scale) * output_adjoint[target + m * channels + c];
      sum += source < 0 ? adjoint : adjoint * input[source + m * channels + c];
      if (source >= 0) write(input_adjoint[source + m * channels + c], adjoint * opening.value, accumulate);
    }
    write(input_adjoint[gate + c], sum * opening.slope, accumulate);
  }
};

// An edge's share of a sum over pairs: a repulsion if there are weights, and else a tabulated function.
template <class T>
FRESHET_INLINE Sloped<T> pair_term(const Operands<T>& operands, int receiver, Offset edge) {
  const int own = operands.species[receiver], other = operands.species[operands.edges.senders[edge]];
  const T r = operands.edges.vectors[edge].length;
  if (!operands.weights) return operands.table.scalar(own, other, r);
  return reinterpret_cast<const PairRepulsion<T>*>(operands.weights)[own * operands.table.species + other](r);
}

}  // namespace freshet
