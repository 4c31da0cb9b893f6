#include "long_range/padded_mesh.hpp"

#define POCKETFFT_NO_MULTITHREADING  // the core has threads of its own
#include <pocketfft_hdronly.h>

#include <cmath>
#include <utility>

#include "math/coulomb_mesh.hpp"

namespace freshet {
namespace {

struct Node {
  double place, weight;
};

// The nth largest node of the Gauss-Legendre rule on [-1, 1], by Newton's method.
Node legendre_node(int n, int nodes) {
  double place = std::cos(kPi * (n + 0.75) / (nodes + 0.5)), slope = 0;
  for (int step = 0; step < 6; ++step) {
    double value = 1, lower = 0;
    for (int k = 1; k <= nodes; ++k) lower = std::exchange(value, ((2 * k - 1) * place * value - (k - 1) * lower) / k);
    slope = nodes * (place * value - lower) / (place * place - 1);
    place -= value / slope;
  }
  return {place, 2 / ((1 - place * place) * slope * slope)};
}

// The kernel is the integral of exp(-t^2 r^2) / sqrt(pi) over |t| < 1 / (sqrt(2) width). With t = sinh(u) / diagonal,
// the integrand is equally smooth in u for all distances up to the structure's diagonal.
struct Substitution {
  double diagonal, end;

  Substitution(const Coulomb& sum, const CoulombStructure& structure)
      : diagonal(structure.spacing * std::hypot(structure.mesh[0], structure.mesh[1], structure.mesh[2]) / 2),
        end(std::asinh(diagonal / (std::sqrt(2) * sum.width))) {}

  // It stands for -t too.
  Node gaussian(int n, int count) const {
    const Node node = legendre_node(n, 2 * count);
    return {std::sinh(end * node.place) / diagonal,
            2 / std::sqrt(kPi) * node.weight * end * std::cosh(end * node.place) / diagonal};
  }
};

}  // namespace

int count_gaussians(const Coulomb& sum, const CoulombStructure& structure, bool float64) {
  // The integrand is bounded within pi / 4 of the real axis, so the error falls as exp(-pi count / end).
  return int(std::ceil(-std::log(float64 ? 1e-12 : 1e-8) * Substitution(sum, structure).end / kPi)) + 2;
}

void append_padded_kernel(const Coulomb& sum, const CoulombStructure& structure, bool float64,
                          std::vector<double>& tables) {
  const Substitution substitution(sum, structure);
  for (int k = 0; k < 3; ++k) {
    const int size = structure.mesh[k];
    const double length = size * structure.spacing;
    // A step at half of the mesh's length, as smooth as the kernel, and what undoes the two splines.
    std::vector<double> window(size + 1), factors(structure.bounds[k] + 1), samples(size);
    for (int i = 0; i <= size; ++i) {
      window[i] = std::erfc((i * structure.spacing - length / 2) / (std::sqrt(2) * sum.width)) / 2;
    }
    for (int n = 0; n <= structure.bounds[k]; ++n) {
      const double factor =
          float64 ? deconvolution<spline_order(true)>(n, size) : deconvolution<spline_order(false)>(n, size);
      factors[n] = factor * factor / size;
    }
    std::vector<std::complex<double>> transform(size / 2 + 1);
    for (int term = 0; term < structure.gaussians; ++term) {
      const Node gaussian = substitution.gaussian(term, structure.gaussians);
      const auto at = [&](int i) { return window[i] * std::exp(-std::pow(gaussian.place * i * structure.spacing, 2)); };
      for (int i = 0; i < size; ++i) samples[i] = at(i) + at(size - i);
      pocketfft::r2c({size_t(size)}, {sizeof(double)}, {sizeof(transform[0])}, 0, true, samples.data(),
                     transform.data(), k == 0 ? gaussian.weight : 1.0);
      for (int n = 0; n <= structure.bounds[k]; ++n) tables.push_back(transform[n].real() * factors[n]);
    }
  }
}

}  // namespace freshet
