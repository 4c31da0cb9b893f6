// The vector kernels of the training convolution.
#pragma once

#include "backends/cpu/vector.hpp"
#include "math/moments.hpp"

namespace freshet::cpu::FRESHET_ISA {

template <int R, class T>
void multiply_some_rows(const training::PanelProduct<T>& product, int first, int rows) {
  if constexpr (R > 1) {
    if (rows < R) return multiply_some_rows<R - 1>(product, first, rows);
  }
  Vector<T> sums[R][2] = {};
  const T *left = product.left + first * product.row_stride, *right = product.right;
  for (int k = 0; k < product.depth; ++k, left += product.depth_stride, right += product.right_stride) {
    FRESHET_UNROLL
    for (int i = 0; i < 2 * R; ++i) sums[i / 2][i % 2] += left[i / 2 * product.row_stride] * vectors(right)[i % 2];
  }
  FRESHET_UNROLL
  for (int i = 0; i < 2 * R; ++i) {
    write(vectors(product.result + (first + i / 2) * product.result_stride)[i % 2], sums[i / 2][i % 2],
          product.accumulate);
  }
}

template <class T>
void multiply_panel_rows(const training::PanelProduct<T>& product) {
  constexpr int kMostRows = kRegisters == 32 ? 8 : 6;
  for (int first = 0; first < product.rows; first += kMostRows) {
    multiply_some_rows<kMostRows>(product, first, product.rows - first);
  }
}

// Half `half` of the panel. Moments are [harmonic][feature], so that one harmonic's are those of a scalar path.
template <int Features, class T>
void sweep_vector(const training::PanelSweep<T>& sweep, int half) {
  using OneHarmonic = Moments<Features, 1, ~0ull, ~0ull, false>;
  const int harmonics = 2 * sweep.path->edge_degree + 1;
  Vector<T> moments[2 * kMaxDegree + 1][Features], adjoints[2 * kMaxDegree + 1][Features];
  clear(moments, harmonics);
  clear(adjoints, harmonics);
  for (const Convolution::Coupling& coupling : sweep.path->couplings) {
    const Vector<T> g = sweep.g ? vectors(sweep.g + coupling.component * sweep.stride)[half] : Vector<T>{} + 1;
    adjoints[coupling.moment % harmonics][coupling.moment / harmonics] += T(coupling.factor) * g;
  }

  for (int e = 0; e < sweep.edges; ++e) {
    const T* y = sweep.y + e * sweep.y_stride;
    Vector<T>& place = vectors(sweep.weights)[2 * e + half];
    const Vector<T> weight = place;
    Vector<T> x[Features], dx[Features] = {}, weight_adjoint{};
    FRESHET_UNROLL
    for (int a = 0; a < Features; ++a) x[a] = vectors(sweep.x[e] + sweep.x_offset + a * sweep.stride)[half];
    for (int b = 0; sweep.output && b < harmonics; ++b) OneHarmonic::add(moments[b], weight, x, y + b);
    if (!sweep.needs_adjoints) continue;
    for (int b = 0; b < harmonics; ++b) {
      Vector<T> dy{};
      weight_adjoint += OneHarmonic::pull_back(adjoints[b], weight, x, y + b, dx, &dy);
      vectors(sweep.dy)[e * sweep.y_stride + b] += dy;
    }
    place = weight_adjoint;
    FRESHET_UNROLL
    for (int a = 0; a < Features; ++a)
      vectors(sweep.dx + Offset(e) * sweep.dx_stride + a * sweep.stride)[half] += dx[a];
  }

  if (!sweep.output) return;
  for (const Convolution::Coupling& coupling : sweep.path->couplings) {
    vectors(sweep.output + coupling.component * sweep.stride)[half] +=
        T(coupling.factor) * moments[coupling.moment % harmonics][coupling.moment / harmonics];
  }
}

template <class T, int Features = 1>
void sweep_panel(const training::PanelSweep<T>& sweep) {
  if constexpr (Features < 2 * kMaxDegree + 1) {
    if (sweep.features > Features) return sweep_panel<T, Features + 2>(sweep);
  }
  for (int half = 0; half < 2; ++half) sweep_vector<Features>(sweep, half);
}

}  // namespace freshet::cpu::FRESHET_ISA
