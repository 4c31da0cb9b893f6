// The operators on values of edges. A tile's edges have consecutive rows.
#pragma once

#include "backends/cpu/lanes.hpp"
#include "math/edge_values.hpp"

namespace freshet::cpu::FRESHET_ISA {

// Calls work(std::integral_constant<int, degree>).
template <int L = 0, class Work>
void with_degree(int degree, Work work) {
  if constexpr (L < kMaxDegree) {
    if (degree > L) return with_degree<L + 1>(degree, work);
  }
  work(std::integral_constant<int, L>{});
}

template <int First, int N, class T>
FRESHET_INLINE void add_to_row(EdgeRow<T>& row, const Vector<T>* adjoints) {
  FRESHET_UNROLL
  for (int b = First; b < N; ++b) row.adjoints[b] += sum_of_lanes<T>(adjoints[b]);
}

template <class T>
void run(const EdgeSetup& kernel, bool backward, const Operands<T>& operands, const Scratch<T>&) {
  const EdgeRows<T>& all = operands.edge_rows;
  with_degree(kernel.degree, [&](auto degree) {
    int row = 0;
    for (int receiver = operands.first; receiver < operands.first + operands.count; ++receiver) {
      Span& rows = all.spans[receiver - operands.first];
      if (backward) {
        for (; row < rows.end; ++row) EdgeSetup::backward<degree>(operands, receiver, all.rows[row]);
        continue;
      }
      rows.begin = row;
      const Offset start = operands.edges.starts[receiver];
      for (Offset e = start; e < start + operands.edges.counts[receiver]; ++e) {
        if (EdgeSetup::has_row(operands, receiver, e))
          EdgeSetup::forward<degree>(operands, receiver, e, all.rows[row++]);
      }
      rows.end = row;
    }
    *all.count = row;
  });
}

template <bool Backward, class T, class Activate>
void activate_rows(const Activating kernel, const Operands<T> operands, Activate activate) {
  for (int row = 0, count = *operands.edge_rows.count; row < count; ++row) {
    const HeldEdge<0, T> edge(operands, row);
    Vector<T> adjoint{};
    for (int c = 0; c < kernel.channels; c += kLanes<T>) kernel.apply<Backward>(operands, edge, c, activate, &adjoint);
    if (Backward) add_to_row<0, 1>(operands.edge_rows.rows[row], &adjoint);
  }
}

template <class T>
void run(const Tabulated<Activating>& kernel, bool backward, const Operands<T>& operands, const Scratch<T>&) {
  const auto run_with = [&](auto activate) {
    backward ? activate_rows<true>(kernel, operands, activate) : activate_rows<false>(kernel, operands, activate);
  };
  if (kernel.activation == Activation::silu) {
    run_with([](Vector<T> x) { return silu_of_lanes<T>(x); });
  } else if (kernel.activation == Activation::identity) {
    run_with([](Vector<T> x) { return Sloped<Vector<T>>{x, Vector<T>{} + 1}; });
  } else {
    run_with([&](Vector<T> x) { return activate_lanes<T>(kernel.activation, x); });
  }
}

template <int L, class T>
void gather(const Gathering kernel, bool backward, const Operands<T> operands) {
  constexpr int kCount = (L + 1) * (L + 1);
  for (int receiver = operands.first; receiver < operands.first + operands.count; ++receiver) {
    if (!backward) {
      for (int c = 0; c < kernel.channels; c += kLanes<T>) kernel.forward<L, Vector<T>>(operands, receiver, c);
      continue;
    }
    const Span rows = operands.rows_of(receiver);
    for (int row = rows.begin; row < rows.end; ++row) {
      const HeldEdge<L, T> edge(operands, row);
      Vector<T> adjoints[kCount] = {};
      for (int c = 0; c < kernel.channels; c += kLanes<T>) kernel.backward(operands, receiver, edge, c, adjoints);
      add_to_row<1, kCount>(operands.edge_rows.rows[row], adjoints);
    }
  }
}

template <class T>
void run(const Gathering& kernel, bool backward, const Operands<T>& operands, const Scratch<T>&) {
  with_degree(kernel.degree, [&](auto degree) { gather<degree>(kernel, backward, operands); });
}

template <int L, bool Backward, class T>
void project(const Projection kernel, const Operands<T> operands) {
  const auto hand_over = [&](int row, const Vector<T>* adjoints) {
    add_to_row<0, (L + 1) * (L + 1)>(operands.edge_rows.rows[row], adjoints);
  };
  for (int receiver = operands.first; receiver < operands.first + operands.count; ++receiver) {
    for (int c = 0; c < kernel.channels; c += kLanes<T>) {
      kernel.sweep<L, Backward, Vector<T>>(operands, receiver, operands.rows_of(receiver), c, hand_over);
    }
  }
}

template <class T>
void run(const Tabulated<Projection>& kernel, bool backward, const Operands<T>& operands, const Scratch<T>&) {
  with_degree(kernel.degree, [&](auto degree) {
    (backward ? project<degree, true, T> : project<degree, false, T>)(kernel, operands);
  });
}

}  // namespace freshet::cpu::FRESHET_ISA
