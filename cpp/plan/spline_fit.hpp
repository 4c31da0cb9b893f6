#pragma once

#include <functional>

#include "model/radial.hpp"

namespace freshet {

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

// Places knots until the measured error is small enough for this precision, and refuses the model if it can't.
Spline fit_spline(const Curve& curve, bool float64);

// Makes the spline exactly zero from its end to `cutoff`.
void continue_with_zeros(Spline& spline, double cutoff);

}  // namespace freshet
