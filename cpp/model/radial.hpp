// The exact radial functions, in float64.
#pragma once

#include <tuple>

#include "model/model.hpp"

namespace freshet {

// Functions of the distance, and their derivatives by it.
struct Jet {
  std::vector<double> value, slope;
};

// All that a radial network reads of the two elements, so that equal pairs have equal functions.
struct RadialPair {
  double length;
  int receiver, sender;  // 0 unless it is a pair network

  bool operator<(const RadialPair& other) const {
    return std::tie(length, receiver, sender) < std::tie(other.length, other.receiver, other.sender);
  }
};

RadialPair radial_pair(const Radial& radial, int receiver, int sender);

// An edge that is this long or longer adds nothing, and the functions below don't hold for it.
double pair_cutoff(const Radial& radial, const RadialPair& pair);

// What enters the last layer, for r > 0, times the envelope if that comes last.
Jet radial_hidden(const Radial& radial, const RadialPair& pair, double r);

// The distances within the cutoff at which the functions are not smooth, in rising order.
std::vector<double> joints_of(const Radial& radial, const RadialPair& pair);

// The same four for a pair basis, whose pairs all differ.
RadialPair radial_pair(const PairBasis& basis, int receiver, int sender);
inline double pair_cutoff(const PairBasis&, const RadialPair& pair) { return pair.length; }
Jet radial_hidden(const PairBasis& basis, const RadialPair& pair, double r);
std::vector<double> joints_of(const PairBasis& basis, const RadialPair& pair);

// `matrix` is [inputs, outputs].
Jet multiply(const Jet& jet, const Tensor& matrix);

// Multiplies entries [begin, end) by r^power.
void multiply_by_power(Jet& jet, size_t begin, size_t end, double r, int power);

// One edge's share of the density, for r > 0.
Jet edge_density(const Density& density, const RadialPair& pair, double r);

}  // namespace freshet
