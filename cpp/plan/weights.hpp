#pragma once

#include "host_memory.hpp"
#include "plan/program.hpp"
#include "thread_pool.hpp"

namespace freshet {

// Where each kernel's constants are in the two arrays of PackedWeights.
struct WeightIndex {
  static constexpr size_t kNone = ~size_t(0);
  struct Entry {
    size_t weights = kNone, spans = 0, knots = 0, coefficients = 0;
    int rows = 0;
  };
  std::vector<Entry> kernels;
  int species = 0;

  // `reals` and `spans` are those arrays, wherever they have been copied.
  template <class T>
  void bind(int kernel, const T* reals, const SplineSpan* spans, Operands<T>& operands) const {
    const Entry& entry = kernels[kernel];
    operands.weights = entry.weights == kNone ? nullptr : reals + entry.weights;
    operands.table = {spans + entry.spans, reals + entry.knots, reals + entry.coefficients, species, entry.rows};
  }
};

// A program's matrices and radial tables for some of the model's elements.
template <class T>
struct PackedWeights {
  WeightIndex index;
  AlignedVector<T> reals;
  std::vector<SplineSpan> spans;
};

template <class T>
PackedWeights<T> pack_weights(const Program& program, const std::vector<int>& elements, ThreadPool& pool);

}  // namespace freshet
