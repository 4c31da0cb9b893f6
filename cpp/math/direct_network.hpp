// A radial network that runs for each edge, but for its linear maps. See plan/direct_networks.hpp.
// Each edge is a sample, and has a row of values, which a row of slopes follows if they are wanted.
#pragma once

#include "math/activation.hpp"
#include "math/distance_functions.hpp"
#include "math/operands.hpp"

namespace freshet {

// Kernels read six rows from an edge's first on, so a table ends with spare samples.
constexpr int kSpareSamples = kSplineOrder - 1;

template <class T>
struct Sample {
  int receiver, sender;  // the model's elements
  Sloped<T> last_factor;
};

// Those of the operands' receivers.
template <class T>
struct Samples {
  Sample<T>* all;
  int* first_rows;  // of each receiver
  int* rows;        // their number
  int rows_per_sample;
};

// What enters the network. It is computed in float64, since the phases are large.
struct DistanceBasis {
  enum class Kind { bessels, agnesi_bessels, scaled_bessels, bumps };
  Kind kind;
  int functions, elements;
  const double* constants;  // each function's frequency or start
  const double* lengths;    // by pair of elements
  const int* element_of_species;
  double a, q, p, bump_width;
  double cutoff, power, onset;  // the power is 0 in XPLOR's envelope
  bool envelope_last;

  // Writes the sample, and its rows of operands.output. They end with the function 1.
  template <class T>
  FRESHET_INLINE void write(const Operands<T>& operands, const Samples<T>& samples, int index, int receiver, int sender,
                            double r) const {
    const double length = kind == Kind::bessels ? 1 : lengths[receiver * elements + sender];
    const double end = kind == Kind::scaled_bessels || kind == Kind::bumps ? length : cutoff;
    const Sloped<double> one{double(r < end), 0};
    const Sloped<double> envelope = r >= end || kind == Kind::bumps ? one
                                    : power > 0                     ? polynomial_envelope(r, end, power)
                                                                    : xplor_envelope(r, onset, end);
    const Sloped<double> first = envelope_last ? one : envelope, last = envelope_last ? envelope : one;
    samples.all[index] = {receiver, sender, {T(last.value), T(last.slope)}};
    const Sloped<double> t =
        kind == Kind::agnesi_bessels ? agnesi(r, length, a, q, p) : Sloped<double>{r / length, 1 / length};
    T* row = operands.output[index * samples.rows_per_sample];
    for (int f = 0; f <= functions; ++f) {
      const Sloped<double> function = f == functions        ? Sloped<double>{1, 0}
                                      : kind == Kind::bumps ? bump(r, length, constants[f], bump_width)
                                                            : times(bessel(constants[f], t), first);
      row[f] = T(function.value);
      if (samples.rows_per_sample > 1) row[operands.output.stride + f] = T(function.slope);
    }
  }

  // For a receiver's edge number `index`. Past its last edge, the sample is a spare one.
  template <class T>
  FRESHET_INLINE void write_edge(const Operands<T>& operands, const Samples<T>& samples, int first_sample, int receiver,
                                 int index) const {
    const int own = element_of_species[operands.species[receiver]];
    if (index >= operands.edges.counts[receiver]) return write(operands, samples, first_sample + index, own, own, 1.0);
    const Offset edge = operands.edges.starts[receiver] + index;
    const int other = element_of_species[operands.species[operands.edges.senders[edge]]];
    const double r = operands.edges.vectors[edge].length;
    write(operands, samples, first_sample + index, own, other, r > kOverlapDistance ? r : kOverlapDistance);
  }
};

// What happens to a sample's rows of operands.output between two linear maps. Its parts run in this order.
template <class T>
struct DirectLayer {
  int width, channels;  // with and without the padding

  // The first layer multiplies operands.inputs[0] by the sum of two matrices that the elements select.
  struct Matrices {
    const T* first;  // or null
    Offset per_receiver, per_sender;
  };
  Matrices matrices[2];
  int functions;

  const T* norm;  // a layer norm's bias, gain and shift, and ones for the channels; or null
  T epsilon;
  Activation activation;
  bool takes_last_factor;
  bool appends_one;  // as a panel of its own, for the next map's bias
  bool is_density;   // in place of all else: operands.output gets tanh(x^2), with x from operands.inputs[0]

  template <class Lanes>
  FRESHET_INLINE void apply(const Operands<T>& operands, const Samples<T>& samples, int index) const {
    samples.rows_per_sample > 1 ? apply<Lanes, true>(operands, samples.all[index], 2 * index)
                                : apply<Lanes, false>(operands, samples.all[index], index);
  }

 private:
  template <class Lanes, bool Slopes>
  FRESHET_INLINE void apply(const Operands<T>& operands, const Sample<T> sample, int row) const {
    using V = typename Lanes::Values;
    T *values = operands.output[row], *slopes = operands.output[row + Slopes];
    const Sloped<T> factor = takes_last_factor ? sample.last_factor : Sloped<T>{1, 0};
    if (is_density) {
      if (Lanes::first() > 0) return;
      const T x = *operands.inputs[0][row], slope = *operands.inputs[0][row + Slopes];
      const Sloped<T> y = activate(Activation::tanh, x * x);
      if (Slopes) *slopes = 2 * x * slope * y.slope * factor.value + y.value * factor.slope;
      *values = y.value * factor.value;
      return;
    }
    if (matrices[0].first) embed<Lanes, Slopes>(operands, sample, row);
    if (norm) normalise<Lanes, Slopes>(values, slopes);
    for (int c = Lanes::first(); c < width; c += Lanes::kStep) {
      const Sloped<V> y = Lanes::activate(activation, channels_at<V>(values + c));
      if (Slopes)
        channels_at<V>(slopes + c) = factor.value * y.slope * channels_at<V>(slopes + c) + factor.slope * y.value;
      channels_at<V>(values + c) = factor.value * y.value;
    }
    if (appends_one) Lanes::write_scalar(values + width, factor.value, false);
    if (appends_one && Slopes) Lanes::write_scalar(slopes + width, factor.slope, false);
  }

  template <class Lanes, bool Slopes>
  FRESHET_INLINE void embed(const Operands<T>& operands, const Sample<T> sample, int row) const {
    using V = typename Lanes::Values;
    const auto select = [&](const Matrices& all) {
      return all.first + sample.receiver * all.per_receiver + sample.sender * all.per_sender;
    };
    const T *one = select(matrices[0]), *other = select(matrices[1]);
    for (int c = Lanes::first(); c < width; c += Lanes::kStep) {
      V value{}, slope{};
      for (int f = 0; f < functions; ++f) {
        V weights = channels_at<const V>(one + f * width + c);
        if (other) weights += channels_at<const V>(other + f * width + c);
        value += operands.inputs[0][row][f] * weights;
        if (Slopes) slope += operands.inputs[0][row + 1][f] * weights;
      }
      channels_at<V>(operands.output[row] + c) = value;
      if (Slopes) channels_at<V>(operands.output[row + 1] + c) = slope;
    }
  }

  template <class Lanes, bool Slopes>
  FRESHET_INLINE void normalise(T* values, T* slopes) const {
    using V = typename Lanes::Values;
    const auto constant = [&](int kind, int c) { return channels_at<const V>(norm + kind * width + c); };
    V value_sum{}, slope_sum{}, squares{}, products{};
    for (int c = Lanes::first(); c < width; c += Lanes::kStep) {
      value_sum += channels_at<V>(values + c) + constant(0, c);
      if (Slopes) slope_sum += channels_at<V>(slopes + c);
    }
    const T mean = Lanes::sum(value_sum) / channels, mean_slope = Slopes ? Lanes::sum(slope_sum) / channels : 0;
    const auto centred = [&](int c) { return channels_at<V>(values + c) + constant(0, c) - mean * constant(3, c); };
    for (int c = Lanes::first(); c < width; c += Lanes::kStep) {
      squares += centred(c) * centred(c);
      if (Slopes) products += centred(c) * channels_at<V>(slopes + c);
    }
    const T variance = Lanes::sum(squares) / channels + epsilon, scale = 1 / T(sqrt(variance));
    const T along = Slopes ? Lanes::sum(products) / (channels * variance) : 0;
    for (int c = Lanes::first(); c < width; c += Lanes::kStep) {
      const V x = centred(c), gain = scale * constant(1, c);
      if (Slopes) channels_at<V>(slopes + c) = gain * (-mean_slope + channels_at<V>(slopes + c) - along * x);
      channels_at<V>(values + c) = gain * x + constant(2, c);
    }
  }
};

}  // namespace freshet
