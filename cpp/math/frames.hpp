// Tensors in an edge's own frame, whose y axis is the edge's direction: the work for one edge. No result depends on
// the frame's roll about that axis. So in place of the Wigner matrices' derivatives, a backward pass needs only the
// torque about the other two axes.
#pragma once

#include "math/operands.hpp"

namespace freshet {

// An edge's row of frames has the envelope and its slope, and then a Wigner matrix D for each degree, row by row.
// With R the rotation into the frame, Y(R v) = D Y(v). That of degree 1 is R.
FRESHET_INLINE constexpr int wigner_offset(int degree) { return 2 + degree * (4 * degree * degree - 1) / 3; }

// The harmonics are sampled at 2 L + 1 points on a circle about the edge, and a Fourier transform tells their orders
// apart. A point has its three coordinates in the frame, and then its weight for each harmonic.
constexpr int kCirclePointSize = 3 + kMaxHarmonics;

// Writes the matrices up to degree L into a row of frames. `side` is 1 or -1, as the sign of u[1]: the axes of Duff et
// al. (2017) then have no singularity.
template <int L, class S, class T>
FRESHET_INLINE void write_wigner_matrices(const T* u, S side, const S* circle, T* frames) {
  const T a = S(-1) / (side + u[1]), b = u[0] * u[2] * a;
  const T x_axis[3] = {side + u[0] * u[0] * a, -u[0], b};
  const T z_axis[3] = {side * b, -side * u[2], S(1) + side * u[2] * u[2] * a};
  T samples[2 * L + 1][(L + 1) * (L + 1)];
  for (int k = 0; k <= 2 * L; ++k) {
    const S* point = circle + k * kCirclePointSize;
    T v[3];
    for (int i = 0; i < 3; ++i) v[i] = point[0] * x_axis[i] + point[1] * u[i] + point[2] * z_axis[i];
    Harmonics<L, S, T>(v[0], v[1], v[2]).evaluate(samples[k]);
  }
  T* entry = frames + wigner_offset(0);
  for (int l = 0; l <= L; ++l) {
    for (int row = l * l; row < (l + 1) * (l + 1); ++row) {
      for (int column = l * l; column < (l + 1) * (l + 1); ++column) {
        T sum{};
        for (int k = 0; k <= 2 * L; ++k) sum += circle[k * kCirclePointSize + 3 + row] * samples[k][column];
        *entry++ = sum;
      }
    }
  }
}

// The edge that has this row. Every edge of the tile has one.
template <class T>
FRESHET_INLINE Offset edge_of_row(const Operands<T>& operands, int row) {
  const EdgeRow<T>& own = operands.edge_rows.rows[row];
  return operands.edges.starts[own.receiver] + own.place;
}

template <class T>
FRESHET_INLINE void list_edge(const Operands<T>& operands, int row, int receiver, int place) {
  EdgeRow<T>& own = operands.edge_rows.rows[row];
  own.place = place;
  own.receiver = receiver;
  own.sender = operands.edges.senders[operands.edges.starts[receiver] + place];
}

// The weights are the circle.
template <int L, class T>
FRESHET_INLINE void write_frames(const Operands<T>& operands, int row, double cutoff, double power, T* frames) {
  const Edge<T> edge = operands.edges.vectors[edge_of_row(operands, row)];
  const Sloped<double> envelope = polynomial_envelope(double(edge.length), cutoff, power);
  frames[0] = T(envelope.value), frames[1] = T(envelope.slope);
  write_wigner_matrices<L>(edge.direction, T(edge.direction[1] < 0 ? -1 : 1), operands.weights, frames);
}

// For the channels from `first` on, `step` apart. The weights are the centres. Returns their part of the length's
// adjoint.
template <bool Backward, class T>
FRESHET_INLINE T apply_gaussians(const Operands<T>& operands, int row, int channels, T sharpness, int first, int step) {
  const T r = operands.edges.vectors[edge_of_row(operands, row)].length;
  T adjoint = 0;
  for (int c = first; c < channels; c += step) {
    const T distance = r - operands.weights[c], exponent = sharpness * distance * distance;
    // The far tail would fill the next product with subnormal numbers, which are slow.
    const T value = exponent < 50 ? exponential(-exponent) : 0;
    if constexpr (Backward) {
      adjoint -= 2 * sharpness * distance * value * operands.output_adjoint[row][c];
    } else {
      operands.output[row][c] = value;
    }
  }
  return adjoint;
}

// What an edge's two elements add to it. An element's weights are its row as a receiver, and then that as a sender.
template <class T>
struct ElementRows {
  const T *of_receiver = nullptr, *of_sender = nullptr;

  ElementRows() = default;
  FRESHET_INLINE ElementRows(const Operands<T>& operands, int row, const T* weights, int channels)
      : of_receiver(weights + 2 * operands.species[operands.edge_rows.rows[row].receiver] * channels),
        of_sender(weights + (2 * operands.species[operands.edge_rows.rows[row].sender] + 1) * channels) {}
};

template <bool Backward, class Lanes, class T>
FRESHET_INLINE void add_elements(const Operands<T>& operands, int row, int channels) {
  using V = typename Lanes::Values;
  const ElementRows<T> elements(operands, row, operands.weights, channels);
  for (int c = Lanes::first(); c < channels; c += Lanes::kStep) {
    if constexpr (Backward) {
      write(channels_at<V>(operands.input_adjoints[0][row] + c), channels_at<V>(operands.output_adjoint[row] + c),
            operands.accumulate[0]);
    } else {
      channels_at<V>(operands.output[row] + c) = channels_at<V>(operands.inputs[0][row] + c) +
                                                 channels_at<const V>(elements.of_receiver + c) +
                                                 channels_at<const V>(elements.of_sender + c);
    }
  }
}

// How strongly a tilt links the orders m and m + 1: sqrt((l - m) (l + m + 1)) / 2, times sqrt(2) for m = 0.
template <class T>
FRESHET_INLINE T ladder(int l, int m) {
  constexpr double kLadder[kMaxDegree + 1][kMaxDegree] = {
      {},
      {1},
      {1.7320508075688772, 1},
      {2.449489742783178, 1.5811388300841898, 1.224744871391589},
      {3.1622776601683795, 2.1213203435596424, 1.8708286933869707, 1.4142135623730951}};
  return T(kLadder[l][m]);
}

// The energy's derivatives by a tilt of the edge towards its frame's x and z axes, and by its length. They are yet to
// be summed over channels.
template <class V>
struct FrameAdjoint {
  V x{}, z{}, length{};

  // Adds a . G b for both generators G, which link each order to the next. `a` has the orders up to `order`, and `b`
  // one more. Both are zero beyond.
  template <int L, class T>
  FRESHET_INLINE void add_torque(const V (&a)[2 * L + 1], const V (&b)[2 * L + 1], int order) {
    FRESHET_UNROLL
    for (int m = 0; m < L; ++m) {
      if (m > order) continue;
      const int cos = L + m, sin = L - m, next_cos = cos + 1, next_sin = sin - 1;
      V about_z = a[cos] * b[next_cos] - a[next_cos] * b[cos], about_x = a[cos] * b[next_sin] - a[next_sin] * b[cos];
      if (m > 0) {
        about_z += a[sin] * b[next_sin] - a[next_sin] * b[sin];
        about_x += a[next_cos] * b[sin] - a[sin] * b[next_cos];
      }
      x += ladder<T>(L, m) * about_x;
      z += ladder<T>(L, m) * about_z;
    }
  }

  // Every lane must call it, and gets the result.
  template <class Lanes, class T>
  FRESHET_INLINE Edge<T> total(const T* frames) const {
    const T along_x = Lanes::sum(x), along_z = Lanes::sum(z), *axes = frames + wigner_offset(1);
    Edge<T> result{{}, Lanes::sum(length)};
    for (int i = 0; i < 3; ++i) result.direction[i] = along_x * axes[i] + along_z * axes[6 + i];
    return result;
  }
};

template <class T>
FRESHET_INLINE void add_to_edge(const Operands<T>& operands, int row, const Edge<T>& share) {
  Edge<T>& adjoint = operands.edges.adjoints[edge_of_row(operands, row)];
  for (int i = 0; i < 3; ++i) adjoint.direction[i] += share.direction[i];
  adjoint.length += share.length;
}

// Stores a result's channels as they are. backends/gpu/kernels/blocks/split_row.hpp has the other way.
template <class T>
struct PlainRow {
  T* row;
  bool accumulate;

  template <class V>
  FRESHET_INLINE void operator()(int component_offset, int channel, V values) const {
    write(channels_at<V>(row + channel + component_offset), values, accumulate);
  }
};

// Some channels of what a Rotate reads for one block of one edge. `pulls` is the output's adjoint.
template <int L, class V>
struct RotationInputs {
  V features[2 * L + 1], weights[L + 1], pulls[2 * L + 1];
};

// A block of atoms, and the block of edges that holds its components from -order to order in the frame. Members take
// the degree as L.
struct FrameBlock {
  int degree, order, channels, atom_offset, edge_offset;
  bool of_sender;                      // these two are a Rotate's
  int weight_offsets[kMaxDegree + 1];  // by order

  FRESHET_INLINE static constexpr int magnitude(int m) { return m < 0 ? -m : m; }

  // `turned` gets the orders up to `most`, and zeros beyond.
  template <int L, class V, class T>
  FRESHET_INLINE void into_frame(const T* frames, const V (&given)[2 * L + 1], int most, V (&turned)[2 * L + 1]) const {
    FRESHET_UNROLL
    for (int m = -L; m <= L; ++m) {
      turned[L + m] = V{};
      if (magnitude(m) > most) continue;
      FRESHET_UNROLL
      for (int i = 0; i <= 2 * L; ++i) turned[L + m] += frames[wigner_offset(L) + (L + m) * (2 * L + 1) + i] * given[i];
    }
  }

  template <int L, class V, class T>
  FRESHET_INLINE void add_out_of_frame(const T* frames, const V (&turned)[2 * L + 1], V (&sums)[2 * L + 1]) const {
    FRESHET_UNROLL
    for (int m = -L; m <= L; ++m) {
      if (magnitude(m) > order) continue;
      FRESHET_UNROLL
      for (int i = 0; i <= 2 * L; ++i) sums[i] += frames[wigner_offset(L) + (L + m) * (2 * L + 1) + i] * turned[L + m];
    }
  }

  template <int L, class V, class T>
  FRESHET_INLINE void load(const T* edge, V (&turned)[2 * L + 1]) const {
    FRESHET_UNROLL
    for (int m = -L; m <= L; ++m) {
      turned[L + m] = magnitude(m) > order ? V{} : channels_at<const V>(edge + edge_offset + (order + m) * channels);
    }
  }

  template <class T>
  FRESHET_INLINE int atom_of(const Operands<T>& operands, int row) const {
    return of_sender ? operands.edge_rows.rows[row].sender : operands.edge_rows.rows[row].receiver;
  }

  // A Rotate's inputs are the value of atoms, the weights and the frames. This reads the channels from c on.
  template <int L, bool Backward, class Lanes, class T>
  FRESHET_INLINE RotationInputs<L, typename Lanes::Values> fetch(const Operands<T>& operands, int row, int atom,
                                                                 int c) const {
    RotationInputs<L, typename Lanes::Values> given{};
    FRESHET_UNROLL
    for (int m = -L; m <= L; ++m) {
      given.features[L + m] = Lanes::read_only(operands.inputs[0][atom] + c + (atom_offset + (L + m) * channels));
      if (magnitude(m) > order) continue;
      if (m >= 0) given.weights[m] = Lanes::read_only(operands.inputs[1][row] + c + weight_offsets[m]);
      if (Backward)
        given.pulls[L + m] =
            Lanes::read_only(operands.output_adjoint[row] + c + (edge_offset + (order + m) * channels));
    }
    return given;
  }

  template <int L, class V, class T, class Store>
  FRESHET_INLINE void rotate(const RotationInputs<L, V>& given, const T* frames, int c, Store store) const {
    V turned[2 * L + 1];
    into_frame<L>(frames, given.features, order, turned);
    FRESHET_UNROLL
    for (int m = -L; m <= L; ++m) {
      if (magnitude(m) <= order)
        store(edge_offset + (order + m) * channels, c, given.weights[magnitude(m)] * turned[L + m]);
    }
  }

  // store() takes the weights' adjoint. add(offset, values) adds to the atom's adjoint, which other edges add to as
  // well.
  template <int L, class V, class T, class Store, class Add>
  FRESHET_INLINE void rotate_backward(const RotationInputs<L, V>& given, const T* frames, int c,
                                      FrameAdjoint<V>& adjoint, Store store, Add add) const {
    V turned[2 * L + 1], pulls[2 * L + 1] = {}, shares[2 * L + 1] = {};
    into_frame<L>(frames, given.features, order + 1, turned);
    FRESHET_UNROLL
    for (int m = 0; m <= L; ++m) {
      if (m > order) continue;
      V of_weight = given.pulls[L + m] * turned[L + m];
      if (m > 0) of_weight += given.pulls[L - m] * turned[L - m];
      store(weight_offsets[m], c, of_weight);
      pulls[L + m] = given.weights[m] * given.pulls[L + m];
      pulls[L - m] = given.weights[m] * given.pulls[L - m];
    }
    adjoint.template add_torque<L, T>(pulls, turned, order);
    add_out_of_frame<L>(frames, pulls, shares);
    FRESHET_UNROLL
    for (int i = 0; i <= 2 * L; ++i) add(atom_offset + i * channels + c, shares[i]);
  }

  // A FrameSum's inputs are the value of edges and the frames. This is for all of a receiver's edges.
  template <int L, class V, class T>
  FRESHET_INLINE void sum(const Operands<T>& operands, int receiver, int c) const {
    const Span rows = operands.rows_of(receiver);
    V sums[2 * L + 1] = {};
    FRESHET_GPU_UNROLL_4
    for (int row = rows.begin; row < rows.end; ++row) {
      const T* frames = operands.inputs[1][row];
      V turned[2 * L + 1];
      load<L>(operands.inputs[0][row] + c, turned);
      FRESHET_UNROLL
      for (int i = 0; i <= 2 * L; ++i) turned[i] = frames[0] * turned[i];
      add_out_of_frame<L>(frames, turned, sums);
    }
    FRESHET_UNROLL
    for (int i = 0; i <= 2 * L; ++i)
      channels_at<V>(operands.output[receiver] + atom_offset + i * channels + c) = sums[i];
  }

  template <int L, class Lanes, class T, class V>
  FRESHET_INLINE void sum_backward(const Operands<T>& operands, int row, FrameAdjoint<V>& adjoint) const {
    const T *of_sum = operands.output_adjoint[operands.edge_rows.rows[row].receiver], *frames = operands.inputs[1][row];
    const T envelope = frames[0], slope = frames[1];
    for (int c = Lanes::first(); c < channels; c += Lanes::kStep) {
      V given[2 * L + 1], pulls[2 * L + 1], turned[2 * L + 1];
      FRESHET_UNROLL
      for (int i = 0; i <= 2 * L; ++i) given[i] = Lanes::read_only(of_sum + atom_offset + i * channels + c);
      into_frame<L>(frames, given, order + 1, pulls);
      load<L>(operands.inputs[0][row] + c, turned);
      FRESHET_UNROLL
      for (int m = -L; m <= L; ++m) {
        if (magnitude(m) > order) continue;
        write(channels_at<V>(operands.input_adjoints[0][row] + edge_offset + (order + m) * channels + c),
              envelope * pulls[L + m], operands.accumulate[0]);
        adjoint.length += slope * (pulls[L + m] * turned[L + m]);
        turned[L + m] = envelope * turned[L + m];
      }
      adjoint.template add_torque<L, T>(turned, pulls, order);
    }
  }
};

}  // namespace freshet
