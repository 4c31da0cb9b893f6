#pragma once

#include <cmath>
#include <vector>

#include "math/dispersion.hpp"
#include "model/model.hpp"

namespace freshet {

static_assert(kShares == kReferences);

// [element][element]
template <class T>
std::vector<ElementPair<T>> element_pairs(const Dispersion& tables) {
  std::vector<ElementPair<T>> pairs;
  for (size_t pair = 0; pair < tables.bonds.values.size(); ++pair) {
    const double *weights = &tables.weights.values[2 * pair], *radii = &tables.radii.values[2 * pair];
    const auto wall = [&](double radius, int power) {
      return T(tables.zero_damping ? 6 * std::pow(radius, power + 8) : std::pow(radius, power));
    };
    pairs.push_back({T(tables.bonds.values[pair]), T(weights[0]), T(weights[1]), wall(radii[0], 6), wall(radii[1], 8)});
  }
  return pairs;
}

}  // namespace freshet
