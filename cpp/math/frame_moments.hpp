// A gate, an SO(2) map and the sum over a receiver's edges, with the sum taken before the map.
//
// Write a gated block's orders m and -m as one complex number h, and the rows m and -m of a Wigner matrix as D. The
// receiver's sums of D conj(h) are its moments. Their real and imaginary parts turn like any block of atoms, and the
// map's two matrices for that order apply to them once for each atom, not for each edge.
#pragma once

#include "math/activation.hpp"
#include "math/frames.hpp"

namespace freshet {

template <class V>
struct OrderPair {
  V real{}, imaginary{};
};

// One block of the gate's output. Its moments have, for each degree l up to L, a block of that degree for each m from
// -min(l, order) to min(l, order): an imaginary part if m is negative, and otherwise a real one.
struct MomentBlock {
  // What a GPU's lane may hold: of the receiver's moments, and of an edge's entries.
  static constexpr int kMostMomentsPerLane = 70, kMostEntriesPerLane = 12;
  int order, channels, moment_offset;
  int gate, source;  // as a GatePart's; with neither, every channel is 1, which carries the map's bias
  Activation activation;
  double scale;

  template <class Visit>
  FRESHET_INLINE void visit_fields(Visit visit) const {
    visit(order, channels, moment_offset, gate, source, activation, scale);
  }

  FRESHET_INLINE constexpr int orders_in(int degree) const { return degree < order ? degree : order; }

  // That an edge has for each channel.
  FRESHET_INLINE constexpr int entries() const { return gate < 0 ? 0 : source < 0 ? 1 : 2 * order + 2; }

  // On a GPU. Every lane of a warp has the same number.
  FRESHET_INLINE constexpr int channels_per_lane(int last_degree) const {
    const int moments = (end(last_degree) - moment_offset) / channels;
    int count = 4;
    while (count > 1 && (count * moments > kMostMomentsPerLane || count * entries() > kMostEntriesPerLane ||
                         channels % (32 * count) != 0))
      count /= 2;
    return count;
  }

  // These two are in the receiver's row.
  FRESHET_INLINE constexpr int end(int last_degree) const {
    return offset_of(last_degree + 1, -orders_in(last_degree + 1));
  }
  FRESHET_INLINE constexpr int offset_of(int degree, int m) const {
    int components = (orders_in(degree) + m) * (2 * degree + 1);
    for (int l = 0; l < degree; ++l) components += (2 * orders_in(l) + 1) * (2 * l + 1);
    return moment_offset + components * channels;
  }
};

// Some channels of one block's moments, or of their adjoints. The inputs are the gate's input and the frames.
template <int L, class Lanes, class T>
class FrameMoments {
  using V = typename Lanes::Values;

 public:
  // What an edge's row has for these channels.
  struct Given {
    V gate;
    OrderPair<V> orders[L + 1];
  };

  FRESHET_INLINE FrameMoments(const Operands<T>& operands, MomentBlock block, int channel)
      : operands_(operands), block_(block), channel_(channel) {}

  FRESHET_INLINE void load_adjoints(int receiver) {
    const T* row = operands_.output_adjoint[receiver] + channel_;
    for_each_moment([&](int offset, V& moment) { moment = channels_at<const V>(row + offset); });
  }

  FRESHET_INLINE void store(int receiver) {
    T* row = operands_.output[receiver] + channel_;
    for_each_moment([&](int offset, V& moment) { channels_at<V>(row + offset) = moment; });
  }

  // From these channels of the gate, and of the source's order -order. The next order is `stride` further on.
  FRESHET_INLINE Given load_edge(const T* gate, const T* source, int stride) const {
    Given given{};
    if (block_.gate >= 0) given.gate = channels_at<const V>(gate);
    if (block_.source < 0) given.orders[0].real = T(1) + V{};
    FRESHET_UNROLL
    for (int m = 0; m <= L; ++m) {
      if (block_.source < 0 || m > block_.order) continue;
      given.orders[m].real = channels_at<const V>(source + (block_.order + m) * stride);
      if (m > 0) given.orders[m].imaginary = channels_at<const V>(source + (block_.order - m) * stride);
    }
    return given;
  }

  FRESHET_INLINE Given load_edge(int row) const {
    const T* input = operands_.inputs[0][row] + channel_;
    return load_edge(input + block_.gate, input + block_.source, block_.channels);
  }

  FRESHET_INLINE void add_edge(const Given& given, const T* frames) {
    const V opening = frames[0] * open(given).value;
    FRESHET_GPU_UNROLL
    for (int m = 0; m <= L; ++m) {
      if (m > block_.order) break;
      const OrderPair<V> h{opening * given.orders[m].real, opening * given.orders[m].imaginary};
      FRESHET_UNROLL
      for (int l = 0; l <= L; ++l) {
        if (l < m) continue;
        const T *up = wigner_row(frames, l, m), *down = wigner_row(frames, l, -m);
        FRESHET_UNROLL
        for (int i = 0; i <= 2 * l; ++i) {
          OrderPair<V>& moment = of_[m][l * l + i];
          moment.real += up[i] * h.real;
          if (m == 0) continue;
          moment.real += down[i] * h.imaginary;
          moment.imaginary += down[i] * h.real;
          moment.imaginary += -up[i] * h.imaginary;
        }
      }
    }
  }

  // store() takes the adjoint of the gate's input.
  template <class Store>
  FRESHET_INLINE void pull_edge(const Given& given, const T* frames, FrameAdjoint<V>& adjoint, Store store) const {
    const Sloped<V> opening = open(given);
    const V enveloped = frames[0] * opening.value;
    const auto hand_back = [&](int offset, V values) { store(offset, channel_, values); };
    V along{}, x{}, z{};
    FRESHET_GPU_UNROLL
    for (int m = 0; m <= L; ++m) {
      if (m > block_.order) break;
      // A tilt of the frame mixes each row of a Wigner matrix with the one above and the one below.
      OrderPair<V> pull, above, below;
      FRESHET_UNROLL
      for (int l = 0; l <= L; ++l) {
        if (l < m) continue;
        const auto add_scaled = [&](OrderPair<V>& sum, int n, T factor) {
          OrderPair<V> turned;
          add_turned(turned, frames, l, m, n);
          sum.real += factor * turned.real, sum.imaginary += factor * turned.imaginary;
        };
        add_turned(pull, frames, l, m, m);
        if (m < l) add_scaled(above, m + 1, ladder<T>(l, m));
        if (m > 0) add_scaled(below, m - 1, ladder<T>(l, m - 1));
      }
      const OrderPair<V>& h = given.orders[m];
      if (block_.source >= 0) hand_back(place_of(m), enveloped * pull.real);
      if (m == 0) {
        along += h.real * pull.real, x += h.real * above.imaginary, z += h.real * above.real;
        continue;
      }
      hand_back(place_of(-m), enveloped * pull.imaginary);
      along += h.real * pull.real + h.imaginary * pull.imaginary;
      x += h.real * (above.imaginary + below.imaginary) - h.imaginary * (above.real + below.real);
      z += h.real * (above.real - below.real) + h.imaginary * (above.imaginary - below.imaginary);
    }
    if (block_.gate >= 0) hand_back(block_.gate, frames[0] * (opening.slope * along));
    adjoint.x += enveloped * x;
    adjoint.z += enveloped * z;
    adjoint.length += frames[1] * (opening.value * along);
  }

 private:
  FRESHET_INLINE int place_of(int m) const { return block_.source + (block_.order + m) * block_.channels; }

  FRESHET_INLINE static const T* wigner_row(const T* frames, int l, int m) {
    return frames + wigner_offset(l) + (l + m) * (2 * l + 1);
  }

  FRESHET_INLINE Sloped<V> open(const Given& given) const {
    if (block_.gate < 0) return {T(1) + V{}, V{}};
    const Sloped<V> opening = Lanes::activate(block_.activation, given.gate);
    return {T(block_.scale) * opening.value, T(block_.scale) * opening.slope};
  }

  template <class Visit>
  FRESHET_INLINE void for_each_moment(Visit visit) {
    FRESHET_GPU_UNROLL
    for (int l = 0; l <= L; ++l) {
      FRESHET_GPU_UNROLL
      for (int m = 0; m <= L; ++m) {
        if (m > block_.orders_in(l)) continue;
        const int real = block_.offset_of(l, m), imaginary = block_.offset_of(l, -m);
        FRESHET_GPU_UNROLL
        for (int i = 0; i <= 2 * L; ++i) {
          if (i > 2 * l) continue;
          visit(real + i * block_.channels, of_[m][l * l + i].real);
          if (m > 0) visit(imaginary + i * block_.channels, of_[m][l * l + i].imaginary);
        }
      }
    }
  }

  // sum += (row n of the Wigner matrix) . conj(the adjoints of order m)
  FRESHET_INLINE void add_turned(OrderPair<V>& sum, const T* frames, int l, int m, int n) const {
    const T *up = wigner_row(frames, l, n), *down = wigner_row(frames, l, -n);
    FRESHET_UNROLL
    for (int i = 0; i <= 2 * L; ++i) {
      if (i > 2 * l) continue;
      const OrderPair<V>& moment = of_[m][l * l + i];
      sum.real += up[i] * moment.real;
      if (m > 0) sum.imaginary += -up[i] * moment.imaginary;
      if (n == 0) continue;
      sum.imaginary += down[i] * moment.real;
      if (m > 0) sum.real += down[i] * moment.imaginary;
    }
  }

  const Operands<T>& operands_;
  const MomentBlock block_;
  const int channel_;
  OrderPair<V> of_[L + 1][(L + 1) * (L + 1)];  // by order, and by degree and component
};

}  // namespace freshet
