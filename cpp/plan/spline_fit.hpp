#pragma once

#include <functional>

#include "model/radial.hpp"

namespace freshet {

// The largest error of the slope, as a share of the largest slope at this or a greater distance.
constexpr double kTolerance32 = 1e-5, kTolerance64 = 1e-9;
// An error of the value counts as that of a slope over this length.
constexpr double kErrorLength = 0.05;

// Functions of the distance, of which only the product with a matrix is used.
struct Curve {
  std::function<Jet(double)> at;
  const Tensor& metric;  // that matrix times its transpose
  double end;
  std::vector<double> joints;  // where a derivative above the first jumps, in rising order
  double strictness = 1;       // divides the tolerance
};

struct Spline {
  std::vector<double> knots;
  Tensor rows;  // [row, function]
};

// Far out the curve fades, and errors there are measured against this.
double size_where_atoms_bond(const Curve& curve);

// Places knots until the measured error is small enough for this precision, and refuses the model if it can't.
Spline fit_spline(const Curve& curve, bool float64);

// Makes the spline exactly zero from its end to `cutoff`.
void continue_with_zeros(Spline& spline, double cutoff);

}  // namespace freshet
