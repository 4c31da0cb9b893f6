// The operators on values of edges: their work for one edge and one channel. V is T on a GPU, and a vector of channels
// on a CPU. Each backward function adds to `adjoints`, which stand for the row's own and are yet to be summed over
// channels.
#pragma once

#include "math/activation.hpp"
#include "math/operands.hpp"

namespace freshet {

// The rows of a table of `columns` columns that an edge's spline reads.
template <class V, class T>
FRESHET_INLINE void load_spline_rows(const Operands<T>& operands, int row, int columns, int column, V* rows) {
  const T* first = operands.table.coefficients + Offset(row) * columns + column;
  FRESHET_UNROLL
  for (int k = 0; k < kSplineOrder; ++k) rows[k] = channels_at<const V>(first + k * columns);
}

// The part of an EdgeRow that a kernel holds while it goes through the channels.
template <int L, class T>
struct HeldEdge {
  static constexpr int kHarmonics = (L + 1) * (L + 1);
  int row;
  SplinePoint<T> point;
  T harmonics[kHarmonics];

  FRESHET_INLINE HeldEdge(const Operands<T>& operands, int index)
      : row(index), point(operands.edge_rows.rows[index].point) {
    harmonics[0] = 1;
    FRESHET_UNROLL
    for (int b = 1; b < kHarmonics; ++b) harmonics[b] = operands.edge_rows.rows[index].harmonics[b];
  }
};

// The first step gives a row to each edge within its pair's cutoff, and the last turns the rows' adjoints into the
// edges'. Its weights are those cutoffs.
struct EdgeSetup {
  int degree;

  template <class T>
  FRESHET_INLINE static bool has_row(const Operands<T>& operands, int receiver, Offset edge) {
    const int pair =
        operands.species[receiver] * operands.table.species + operands.species[operands.edges.senders[edge]];
    return operands.edges.vectors[edge].length < operands.weights[pair];
  }

  template <int L, class T>
  FRESHET_INLINE static void forward(const Operands<T>& operands, int receiver, Offset edge, EdgeRow<T>& row) {
    const Edge<T> vector = operands.edges.vectors[edge];
    const int sender_species = operands.species[operands.edges.senders[edge]];
    row.point = operands.locate(receiver, edge, sender_species, vector.length);
    row.place = int(edge - operands.edges.starts[receiver]);
    Harmonics<L, T>(vector.direction[0], vector.direction[1], vector.direction[2]).evaluate(row.harmonics);
    FRESHET_UNROLL
    for (int b = 0; b < (L + 1) * (L + 1); ++b) row.adjoints[b] = 0;
  }

  template <int L, class T>
  FRESHET_INLINE static void backward(const Operands<T>& operands, int receiver, const EdgeRow<T>& row) {
    const Offset edge = operands.edges.starts[receiver] + row.place;
    const Edge<T> vector = operands.edges.vectors[edge];
    T gradient[3];
    Harmonics<L, T>(vector.direction[0], vector.direction[1], vector.direction[2]).pull_back(row.adjoints, gradient);
    Edge<T> adjoint = operands.edges.adjoints[edge];
    for (int a = 0; a < 3; ++a) adjoint.direction[a] += gradient[a];
    adjoint.length += row.adjoints[0];
    operands.edges.adjoints[edge] = adjoint;
  }
};

// An EdgeLayer. `activate` applies its activation to a V.
struct Activating {
  int channels;
  Activation activation;
  bool has_input, tabulated;

  template <bool Backward, class V, class T, class Activate>
  FRESHET_INLINE void apply(const Operands<T>& operands, const HeldEdge<0, T>& edge, int c, Activate activate,
                            V* adjoints) const {
    V sum{}, slope{};
    if (has_input) sum = channels_at<V>(operands.inputs[0][edge.row] + c);
    if (tabulated) {
      V rows[kSplineOrder];
      load_spline_rows(operands, edge.point.row, channels, c, rows);
      sum += blend(edge.point.value, rows);
      if (Backward) slope = blend(edge.point.slope, rows);
    }
    const Sloped<V> result = activate(sum);
    if constexpr (Backward) {
      const V adjoint = channels_at<V>(operands.output_adjoint[edge.row] + c) * result.slope;
      if (has_input) write(channels_at<V>(operands.input_adjoints[0][edge.row] + c), adjoint, operands.accumulate[0]);
      adjoints[0] += adjoint * slope;
    } else {
      channels_at<V>(operands.output[edge.row] + c) = result.value;
    }
  }
};

// A Gather.
struct Gathering {
  int channels, degree;

  // For all of a receiver's edges.
  template <int L, class V, class T>
  FRESHET_INLINE void forward(const Operands<T>& operands, int receiver, int c) const {
    constexpr int kCount = (L + 1) * (L + 1);
    const Span rows = operands.rows_of(receiver);
    V sums[kCount] = {};
    for (int row = rows.begin; row < rows.end; ++row) {
      const HeldEdge<L, T> edge(operands, row);
      const V input = channels_at<V>(operands.inputs[0][row] + c);
      FRESHET_UNROLL
      for (int b = 0; b < kCount; ++b) sums[b] += edge.harmonics[b] * input;
    }
    FRESHET_UNROLL
    for (int b = 0; b < kCount; ++b) channels_at<V>(operands.output[receiver] + b * channels + c) = sums[b];
  }

  template <int L, class V, class T>
  FRESHET_INLINE void backward(const Operands<T>& operands, int receiver, const HeldEdge<L, T>& edge, int c,
                               V* adjoints) const {
    const T* of_sums = operands.output_adjoint[receiver] + c;
    V of_input = channels_at<const V>(of_sums);
    if constexpr (L > 0) {
      const V input = channels_at<V>(operands.inputs[0][edge.row] + c);
      FRESHET_UNROLL
      for (int b = 1; b < edge.kHarmonics; ++b) {
        const V of_sum = channels_at<const V>(of_sums + b * channels);
        of_input += edge.harmonics[b] * of_sum;
        adjoints[b] += input * of_sum;
      }
    }
    write(channels_at<V>(operands.input_adjoints[0][edge.row] + c), of_input, operands.accumulate[0]);
  }
};

// A Project. `tensor` is the receiver's input, by component.
struct Projection {
  int channels, degree;

  template <int L, class V, class T>
  FRESHET_INLINE void forward(const Operands<T>& operands, const HeldEdge<L, T>& edge, int c, const V* tensor) const {
    V sum{};
    FRESHET_UNROLL
    for (int l = 0; l <= L; ++l) {
      V rows[kSplineOrder];
      load_spline_rows(operands, edge.point.row, (L + 1) * channels, l * channels + c, rows);
      sum += blend(edge.point.value, rows) * along_edge(edge, l, tensor);
    }
    channels_at<V>(operands.output[edge.row] + c) = sum;
  }

  template <int L, class V, class T>
  FRESHET_INLINE void backward(const Operands<T>& operands, const HeldEdge<L, T>& edge, int c, const V* tensor,
                               V* tensor_adjoint, V* adjoints) const {
    const V of_output = channels_at<V>(operands.output_adjoint[edge.row] + c);
    FRESHET_UNROLL
    for (int l = 0; l <= L; ++l) {
      V rows[kSplineOrder];
      load_spline_rows(operands, edge.point.row, (L + 1) * channels, l * channels + c, rows);
      adjoints[0] += of_output * blend(edge.point.slope, rows) * along_edge(edge, l, tensor);
      const V pull = of_output * blend(edge.point.value, rows);
      FRESHET_UNROLL
      for (int b = l * l; b < (l + 1) * (l + 1); ++b) {
        tensor_adjoint[b] += edge.harmonics[b] * pull;
        if (b > 0) adjoints[b] += tensor[b] * pull;
      }
    }
  }

  template <int L, class V, class T>
  FRESHET_INLINE static V along_edge(const HeldEdge<L, T>& edge, int l, const V* tensor) {
    V sum = edge.harmonics[l * l] * tensor[l * l];
    FRESHET_UNROLL
    for (int b = l * l + 1; b < (l + 1) * (l + 1); ++b) sum += edge.harmonics[b] * tensor[b];
    return sum;
  }

  // One slice of channels, for some of a receiver's rows. hand_over(row, adjoints) takes each edge's share.
  template <int L, bool Backward, class V, class T, class HandOver>
  FRESHET_INLINE void sweep(const Operands<T>& operands, int receiver, Span rows, int c, HandOver hand_over) const {
    constexpr int kCount = (L + 1) * (L + 1);
    V tensor[kCount], tensor_adjoint[kCount] = {};
    FRESHET_UNROLL
    for (int b = 0; b < kCount; ++b) tensor[b] = channels_at<V>(operands.inputs[0][receiver] + b * channels + c);
    for (int row = rows.begin; row < rows.end; ++row) {
      if constexpr (Backward) {
        V adjoints[kCount] = {};
        backward(operands, HeldEdge<L, T>(operands, row), c, tensor, tensor_adjoint, adjoints);
        hand_over(row, adjoints);
      } else {
        forward(operands, HeldEdge<L, T>(operands, row), c, tensor);
      }
    }
    FRESHET_UNROLL
    for (int b = 0; b < (Backward ? kCount : 0); ++b) {
      write(channels_at<V>(operands.input_adjoints[0][receiver] + b * channels + c), tensor_adjoint[b],
            operands.accumulate[0]);
    }
  }
};

}  // namespace freshet
