// The symmetric contraction. Several atoms go together, to share the reading of each term.
#pragma once

#include "backends/cpu/vector.hpp"

namespace freshet::cpu::FRESHET_ISA {

// One panel of channels of two atoms.
template <class T>
struct Quad {
  Vector<T> of[4];

  FRESHET_INLINE void add_product(const Quad& a, const Quad& b) {
    FRESHET_UNROLL
    for (int i = 0; i < 4; ++i) of[i] += a.of[i] * b.of[i];
  }
  FRESHET_INLINE Quad operator*(const Quad& other) const {
    return {{of[0] * other.of[0], of[1] * other.of[1], of[2] * other.of[2], of[3] * other.of[3]}};
  }
  FRESHET_INLINE static Quad of_panels(const T* first, const T* second) {
    return {{vectors(first)[0], vectors(first)[1], vectors(second)[0], vectors(second)[1]}};
  }
};

template <class T>
size_t scratch_size(const Polynomial& kernel, int) {
  return size_t(2 * kernel.inputs + kernel.outputs) * 4 * kLanes<T>;
}

template <class T>
FRESHET_INLINE Quad<T> multiply_factors(Quad<T> start, const std::vector<int>& factors, const Quad<T>* inputs,
                                        const int* skipped = nullptr) {
  for (const int& factor : factors) {
    if (&factor != skipped) start = start * inputs[factor];
  }
  return start;
}

// Forward, `outputs` is added to. Backward, it holds the outputs' adjoints, and `input_adjoints` is added to.
template <bool Backward, class T>
void contract(const Polynomial& kernel, const T* weights, const Quad<T>* __restrict inputs, Quad<T>* __restrict outputs,
              Quad<T>* __restrict input_adjoints) {
  const Vector<T> one = Vector<T>{} + T(1);
  for (const Polynomial::Product& product : kernel.products) {
    const Quad<T> shared = multiply_factors<T>({{one, one, one, one}}, product.factors, inputs);
    Quad<T> shared_adjoint{};
    for (const Polynomial::Sum& sum : product.sums) {
      const Quad<T> sum_adjoint = shared * outputs[sum.target];
      Quad<T> total{};
      for (const int last : sum.last_factors) {
        const Quad<T> coefficient = Quad<T>::of_panels(weights, weights);
        weights += kPanel<T>;
        total.add_product(coefficient, inputs[last]);
        if (Backward) input_adjoints[last].add_product(coefficient, sum_adjoint);
      }
      if (Backward) {
        shared_adjoint.add_product(total, outputs[sum.target]);
      } else {
        outputs[sum.target].add_product(total, shared);
      }
    }
    if (!Backward) continue;
    for (const int& factor : product.factors) {
      const Quad<T> term = multiply_factors(shared_adjoint, product.factors, inputs, &factor);
      FRESHET_UNROLL
      for (int i = 0; i < 4; ++i) input_adjoints[factor].of[i] += term.of[i];
    }
  }
}

template <class T>
void run(const Polynomial& kernel, bool backward, const Operands<T>& operands, const Scratch<T>& scratch) {
  Quad<T>* inputs = reinterpret_cast<Quad<T>*>(scratch.reals);
  Quad<T>*input_adjoints = inputs + kernel.inputs, *outputs = input_adjoints + kernel.inputs;
  const int end = operands.first + operands.count, species = operands.species[operands.first];
  for (int channel = 0; channel < kernel.channels; channel += kPanel<T>) {
    const T* weights = operands.weights + (size_t(species) * kernel.channels + channel) * kernel.terms.size();
    for (int atom = operands.first; atom < end; atom += 2) {
      const int atoms = atom + 1 < end ? 2 : 1;
      const auto gather = [&](Quad<T>* quads, int count, const Rows<T>& rows) {
        for (int i = 0; i < count; ++i) {
          const int offset = i * kernel.channels + channel;
          quads[i] = Quad<T>::of_panels(rows[atom] + offset, rows[atom + atoms - 1] + offset);
        }
      };
      const auto scatter = [&](const Quad<T>* quads, int count, const Rows<T>& rows) {
        for (int i = 0; i < count; ++i) {
          for (int v = 0; v < 2 * atoms; ++v) {
            write(vectors(rows[atom + v / 2] + i * kernel.channels + channel)[v % 2], quads[i].of[v],
                  operands.accumulate[0]);
          }
        }
      };
      gather(inputs, kernel.inputs, operands.inputs[0]);
      if (backward) {
        gather(outputs, kernel.outputs, operands.output_adjoint);
        clear(input_adjoints, kernel.inputs);
        contract<true>(kernel, weights, inputs, outputs, input_adjoints);
        scatter(input_adjoints, kernel.inputs, operands.input_adjoints[0]);
      } else {
        clear(outputs, kernel.outputs);
        contract<false>(kernel, weights, inputs, outputs, input_adjoints);
        scatter(outputs, kernel.outputs, operands.output);
      }
    }
  }
}

}  // namespace freshet::cpu::FRESHET_ISA
