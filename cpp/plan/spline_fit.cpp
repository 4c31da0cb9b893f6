#include "plan/spline_fit.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "math/spline.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

constexpr int kDegree = kSplineOrder - 1;
constexpr int kMaxIntervals = 20'000, kMaxRounds = 12, kRoundsThatMayCoarsen = 3;

// The bounds of the intervals in each smooth piece of the curve.
using Mesh = std::vector<std::vector<double>>;

std::vector<double> knots_of(const Mesh& mesh) {
  std::vector<double> knots(kSplineOrder, 0);
  for (const std::vector<double>& piece : mesh) {
    knots.insert(knots.end(), piece.begin() + 1, piece.end() - 1);
    // A knot of multiplicity kDegree - 1 keeps the first derivative continuous, and no other.
    knots.insert(knots.end(), &piece == &mesh.back() ? kSplineOrder : kDegree - 1, piece.back());
  }
  return knots;
}

SplinePoint<double> locate(const std::vector<double>& knots, double r) {
  return {knots.data(), {0, int(knots.size()) - kSplineOrder}, r};
}

// Interpolates at the Greville points. That matrix is banded and totally positive, so it needs no pivoting.
Spline interpolate(const Curve& curve, std::vector<double> knots) {
  const int rows = int(knots.size()) - kSplineOrder, width = curve.metric.shape[0];
  std::vector<std::array<double, 2 * kDegree + 1>> band(rows);
  const auto entry = [&](int row, int column) -> double& { return band[row][column - row + kDegree]; };
  std::vector<double> values;
  for (int row = 0; row < rows; ++row) {
    double r = 0;
    for (int k = 1; k <= kDegree; ++k) r += knots[row + k] / kDegree;
    const SplinePoint<double> point = locate(knots, r);
    for (int k = 0; k < kSplineOrder; ++k) entry(row, point.row + k) = point.value[k];
    const Jet jet = curve.at(std::max(r, 1e-14));
    values.insert(values.end(), jet.value.begin(), jet.value.end());
  }
  const auto subtract = [&](int row, double factor, int other) {
    for (int f = 0; f < width; ++f) values[size_t(row) * width + f] -= factor * values[size_t(other) * width + f];
  };
  for (int pivot = 0; pivot < rows; ++pivot) {
    const int end = std::min(rows, pivot + kSplineOrder);
    for (int row = pivot + 1; row < end; ++row) {
      const double factor = entry(row, pivot) / entry(pivot, pivot);
      for (int column = pivot; column < end; ++column) entry(row, column) -= factor * entry(pivot, column);
      subtract(row, factor, pivot);
    }
  }
  for (int row = rows - 1; row >= 0; --row) {
    for (int later = row + 1; later < std::min(rows, row + kSplineOrder); ++later) {
      subtract(row, entry(row, later), later);
    }
    for (int f = 0; f < width; ++f) values[size_t(row) * width + f] /= entry(row, row);
  }
  return {std::move(knots), {{rows, width}, std::move(values)}};
}

// The larger of the norms of the slope and of the value over `length`.
double size_of(const Jet& jet, const Tensor& metric, double length) {
  const Jet image = multiply(jet, metric);
  double value = 0, slope = 0;
  for (size_t f = 0; f < jet.value.size(); ++f) {
    value += jet.value[f] * image.value[f];
    slope += jet.slope[f] * image.slope[f];
  }
  return std::sqrt(std::max({value / (length * length), slope, 0.0}));
}

// For each interval, the error as a share of the curve's size. Errors peak near the points that are tried.
Mesh measure_errors(const Curve& curve, const Spline& spline, const Mesh& mesh) {
  double size = size_where_atoms_bond(curve);
  Mesh errors(mesh.size());
  for (int piece = int(mesh.size()) - 1; piece >= 0; --piece) {
    const std::vector<double>& bounds = mesh[piece];
    errors[piece].resize(bounds.size() - 1);
    for (int interval = int(bounds.size()) - 2; interval >= 0; --interval) {
      for (const double share : {0.77, 0.23}) {
        const double r = bounds[interval] + share * (bounds[interval + 1] - bounds[interval]);
        Jet jet = curve.at(r);
        size = std::max(size, size_of(jet, curve.metric, 1));
        const SplinePoint<double> point = locate(spline.knots, r);
        for (int k = 0; k < kSplineOrder; ++k) {
          const double* row = spline.rows.slice(point.row + k);
          for (size_t f = 0; f < jet.value.size(); ++f) {
            jet.value[f] -= point.value[k] * row[f];
            jet.slope[f] -= point.slope[k] * row[f];
          }
        }
        const double error = size_of(jet, curve.metric, kErrorLength) / size;
        errors[piece][interval] = std::max(errors[piece][interval], std::isfinite(error) ? error : 1.0);
      }
    }
  }
  return errors;
}

// New bounds that should give every interval a little less than the tolerance.
std::vector<double> respace(const std::vector<double>& bounds, const std::vector<double>& errors, double tolerance,
                            bool may_coarsen, bool float64) {
  std::vector<double> total{0};
  for (size_t i = 0; i < errors.size(); ++i) {
    const double error = std::max({errors[i], errors[i - (i > 0)] / 2, errors[std::min(i + 1, errors.size() - 1)] / 2});
    const double pieces = std::pow(error / (0.5 * tolerance), 1.0 / kDegree);
    total.push_back(total.back() + std::clamp(pieces, may_coarsen ? 0.6 : 1.0, 6.0));
  }
  const int count = int(std::ceil(total.back()));
  std::vector<double> result{bounds.front()};
  for (int k = 1, i = 0; k < count; ++k) {
    const double goal = total.back() * k / count;
    while (total[i + 1] < goal) ++i;
    const double bound = bounds[i] + (goal - total[i]) / (total[i + 1] - total[i]) * (bounds[i + 1] - bounds[i]);
    // Kernels must see the very knots of the fit.
    result.push_back(float64 ? bound : float(bound));
  }
  result.push_back(bounds.back());
  result.erase(std::unique(result.begin(), result.end()), result.end());
  return result;
}

}  // namespace

double size_where_atoms_bond(const Curve& curve) {
  double size = 1e-300;
  for (int i = 0; i < 8; ++i) size = std::max(size, size_of(curve.at(curve.end * (8 + i) / 16), curve.metric, 1));
  return size;
}

Spline fit_spline(const Curve& curve, bool float64) {
  const double tolerance = (float64 ? kTolerance64 : kTolerance32) / curve.strictness;
  Mesh mesh{{0, curve.end}};
  for (const double joint : curve.joints) {
    mesh.back().back() = joint;
    mesh.push_back({joint, curve.end});
  }
  for (std::vector<double>& bounds : mesh) {
    for (int split = 0; split < 2; ++split) {
      bounds = respace(bounds, std::vector<double>(bounds.size() - 1, 1), tolerance, false, float64);
    }
  }
  for (int round = 0; round < kMaxRounds; ++round) {
    std::vector<double> knots = knots_of(mesh);
    if (knots.size() > kMaxIntervals) break;
    const Spline spline = interpolate(curve, std::move(knots));
    const Mesh errors = measure_errors(curve, spline, mesh);
    double worst = 0;
    for (const std::vector<double>& piece : errors)
      worst = std::max(worst, *std::max_element(piece.begin(), piece.end()));
    if (round > 0 && worst <= tolerance) return spline;
    for (size_t piece = 0; piece < mesh.size(); ++piece) {
      mesh[piece] = respace(mesh[piece], errors[piece], tolerance, round < kRoundsThatMayCoarsen, float64);
    }
  }
  fail(FRESHET_BAD_MODEL, "The model's radial network is not smooth enough to be tabulated exactly. ",
       "The reference back end runs it without tables.");
}

void continue_with_zeros(Spline& spline, double cutoff) {
  // The old end is a knot of full multiplicity, which no row reaches across. The new end lies well beyond the cutoff,
  // so that the last interval is not empty in float32.
  spline.knots.insert(spline.knots.end(), kSplineOrder, 2 * cutoff);
  spline.rows.shape[0] += kSplineOrder;
  spline.rows.values.resize(size_t(spline.rows.shape[0]) * spline.rows.shape[1]);
}

}  // namespace freshet
