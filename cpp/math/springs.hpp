// Springs that pull only beyond a threshold, as ASE's Hookean does.
#pragma once

#include "math/cell.hpp"
#include "math/code_size.hpp"

namespace freshet {

// Finds the shortest periodic image of a vector.
struct Lattice {
  Cell basis_change;  // to the shortest vectors, as in Grid, but with zero rows for directions that are not periodic

  // Sets `image` to the multiples of the cell's vectors that it adds.
  FRESHET_INLINE void shorten(const Cell& cell, double* vector, double* image) const {
    const Cell basis = product(basis_change, cell);
    double shortest = 1e300, rest[3] = {vector[0], vector[1], vector[2]};
    for (int k = 0; k < 3; ++k) {
      image[k] = 0;
      if (const double square = dot(basis.row[k], basis.row[k]); square > 0) shortest = fmin(shortest, square);
    }
    // In a reduced basis, the faces of the Wigner-Seitz cell are normal to these 13 sums of its vectors.
    for (bool progress = true; progress && 4 * dot(rest, rest) > shortest;) {
      progress = false;
      FRESHET_ROLLED
      for (int sum = 14; sum < 27; ++sum) {
        const double signs[3] = {double(sum % 3 - 1), double(sum / 3 % 3 - 1), double(sum / 9 - 1)};
        double normal[3] = {};
        add_product(normal, 1, signs, basis);
        const double along = dot(rest, normal), square = dot(normal, normal);
        if (!(fabs(along) > (0.5 + 1e-12) * square && fabs(along) < 1e15 * square)) continue;
        const double multiple = -round(along / square);
        add_scaled(rest, multiple, normal);
        add_product(image, multiple, signs, basis_change);
        progress = true;
      }
    }
    add_product(vector, 1, image, cell);
  }
};

// See freshet_spring.
struct Spring {
  static constexpr int kToPoint = -1, kToPlane = -2;
  int first, second;
  double stiffness, threshold, vector[3];
};

struct SpringPull {
  double energy = 0;
  double force[3] = {};  // on the first atom; a second one gets the opposite
  double arm[3];         // what a strain of the structure acts on: dE/dstrain[a][b] is -arm[a] * force[b]

  FRESHET_INLINE SpringPull(const Spring& spring, const double* positions, const Cell& cell, const Lattice& lattice) {
    const double* own = positions + 3 * Offset(spring.first);
    double outwards[3], length = 1, excess;
    if (spring.second == Spring::kToPlane) {
      for (int a = 0; a < 3; ++a) outwards[a] = spring.vector[a], arm[a] = own[a];
      excess = dot(own, outwards) - spring.threshold;
    } else {
      const bool is_pair = spring.second >= 0;
      double image[3];
      for (int a = 0; a < 3; ++a) {
        outwards[a] = own[a] - (is_pair ? positions[3 * Offset(spring.second) + a] : spring.vector[a]);
      }
      lattice.shorten(cell, outwards, image);
      for (int a = 0; a < 3; ++a) arm[a] = outwards[a] + (is_pair ? 0 : spring.vector[a]);
      length = sqrt(dot(outwards, outwards));
      excess = length - spring.threshold;
    }
    if (!(excess > 0)) return;
    energy = spring.stiffness * excess * excess / 2;
    add_scaled(force, -spring.stiffness * excess / length, outwards);
  }
};

}  // namespace freshet
