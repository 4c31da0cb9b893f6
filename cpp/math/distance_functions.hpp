// The functions of an edge's length that enter a radial network, with their slopes.
#pragma once

#include "math/portable.hpp"

namespace freshet {

FRESHET_INLINE Sloped<double> times(Sloped<double> a, Sloped<double> b) {
  return {a.value * b.value, a.slope * b.value + a.value * b.slope};
}

FRESHET_INLINE Sloped<double> xplor_envelope(double r, double onset, double cutoff) {
  if (r < onset) return {1, 0};
  const double end = cutoff * cutoff, start = onset * onset, square = r * r;
  const double scale = raised(end - start, -3.0);
  return {scale * (end - square) * (end - square) * (end + 2 * square - 3 * start),
          scale * 12 * r * (end - square) * (start - square)};
}

FRESHET_INLINE Sloped<double> agnesi(double r, double length, double a, double q, double p) {
  const double x = r / length, low = raised(x, -q), high = raised(x, -p);
  const double ratio = a / (low + high), t = 1 / (1 + ratio);
  return {t, -t * t * ratio * (q * low + p * high) / ((low + high) * r)};
}

// sin(z) / z. The series avoids the slope's cancellation near zero.
FRESHET_INLINE Sloped<double> sinc(double z) {
  const double square = z * z;
  if (square < 1e-4) return {1 - square / 6 * (1 - square / 20), -z / 3 * (1 - square / 10 * (1 - square / 28))};
  const double value = sin(z) / z;
  return {value, (cos(z) - value) / z};
}

// sin(frequency t) / t
FRESHET_INLINE Sloped<double> bessel(double frequency, Sloped<double> t) {
  const Sloped<double> wave = sinc(frequency * t.value);
  return {frequency * wave.value, frequency * frequency * wave.slope * t.slope};
}

// The fourth power of half a sine wave, in r / length.
FRESHET_INLINE Sloped<double> bump(double r, double length, double start, double width) {
  constexpr double kPi = 3.14159265358979323846;
  const double phase = kPi * (r / length - start) / width;
  const double sine = phase > 0 && phase < kPi ? sin(phase) : 0, cube = sine * sine * sine;
  return {cube * sine, 4 * cube * cos(phase) * kPi / (length * width)};
}

}  // namespace freshet
