#pragma once

#include "math/portable.hpp"

namespace freshet {

// Atoms closer than this, in Angstrom, are at one place.
constexpr double kOverlapDistance = 1e-6;

// An edge's unit vector, from receiver to sender, and its length; or the energy's derivatives by those four.
template <class T>
struct alignas(16) Edge {
  T direction[3], length;
};

template <class T>
FRESHET_INLINE Edge<T> make_edge(const double* vector, double square) {
  const double length = sqrt(square), inverse = 1 / length;
  return {{T(vector[0] * inverse), T(vector[1] * inverse), T(vector[2] * inverse)}, T(length)};
}

// What an edge adds to its receiver's force, and takes from its sender's; and its virial, in Voigt order.
struct EdgeForce {
  double force[3], virial[6];

  template <class T>
  FRESHET_INLINE EdgeForce(const Edge<T>& edge, const Edge<T>& adjoint) {
    const double r = edge.length, inverse = 1 / r;
    double u[3], along = 0;
    for (int a = 0; a < 3; ++a) {
      u[a] = edge.direction[a];
      along += u[a] * adjoint.direction[a];
    }
    for (int a = 0; a < 3; ++a) force[a] = adjoint.length * u[a] + (adjoint.direction[a] - along * u[a]) * inverse;
    for (int a = 0; a < 3; ++a) {
      const int b = (a + 1) % 3, c = (a + 2) % 3;
      virial[a] = r * u[a] * force[a];
      virial[3 + a] = r * (u[b] * force[c] + u[c] * force[b]) / 2;
    }
  }
};

}  // namespace freshet
