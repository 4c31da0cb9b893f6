// The exact radial functions, in float64.
#pragma once

#include "model/model.hpp"

namespace freshet {

// Functions of the distance, and their derivatives by it.
struct Jet {
  std::vector<double> value, slope;
};

// The one number through which a radial network depends on the two elements.
double pair_length(const Radial& radial, int receiver, int sender);

// An edge that is this long or longer adds nothing, and the functions below don't hold for it.
double pair_cutoff(const Radial& radial, double length);

// What enters the last layer, for r > 0, times the envelope if that comes last.
Jet radial_hidden(const Radial& radial, double length, double r);

// `matrix` is [inputs, outputs].
Jet multiply(const Jet& jet, const Tensor& matrix);

// Multiplies entries [begin, end) by r^power.
void multiply_by_power(Jet& jet, size_t begin, size_t end, double r, int power);

// One edge's share of the density, for r > 0.
Jet edge_density(const Density& density, double length, double r);

}  // namespace freshet
