// Cartesian multipoles. A term stands for one derivative: 1, then x, y, z, then xx, xy, xz, yy, yz, zz, and so on.
// An atom's moments are the factors with which it applies each term to a function at its position.
#pragma once

#include "math/cell.hpp"

namespace freshet {

FRESHET_INLINE constexpr int cartesian_terms(int degree) { return (degree + 1) * (degree + 2) * (degree + 3) / 6; }

struct CartesianTerm {
  int powers[3];

  FRESHET_INLINE static constexpr CartesianTerm at(int index) {
    int degree = 0, beyond_x = 0;
    while (cartesian_terms(degree) <= index) ++degree;
    index -= cartesian_terms(degree - 1);
    while (index > beyond_x) index -= ++beyond_x;
    return {{degree - beyond_x, beyond_x - index, index}};
  }

  FRESHET_INLINE constexpr int degree() const { return powers[0] + powers[1] + powers[2]; }
  FRESHET_INLINE constexpr int index() const {
    return cartesian_terms(degree() - 1) + (powers[1] + powers[2]) * (powers[1] + powers[2] + 1) / 2 + powers[2];
  }
  // Along which axis it takes its nth derivative.
  FRESHET_INLINE constexpr int axis(int n) const { return n < powers[0] ? 0 : n < powers[0] + powers[1] ? 1 : 2; }
  FRESHET_INLINE constexpr CartesianTerm raised(int axis, int by = 1) const {
    return {{powers[0] + by * (axis == 0), powers[1] + by * (axis == 1), powers[2] + by * (axis == 2)}};
  }
  FRESHET_INLINE constexpr CartesianTerm operator+(const CartesianTerm& other) const {
    return {{powers[0] + other.powers[0], powers[1] + other.powers[1], powers[2] + other.powers[2]}};
  }

  FRESHET_INLINE double monomial(const double* vector) const {
    double result = 1;
    FRESHET_GPU_UNROLL
    for (int n = 0; n < degree(); ++n) result *= vector[axis(n)];
    return result;
  }
};

// Calls visit(term) for those up to the degree, from the last to the first. It is unrolled, so that indices are
// constants and arrays stay in registers.
template <int Degree, int Index = cartesian_terms(Degree) - 1, class Visit>
FRESHET_INLINE void for_each_term(const Visit& visit) {
  if constexpr (Index >= 0) {
    constexpr CartesianTerm kTerm = CartesianTerm::at(Index);
    visit(kTerm);
    for_each_term<Degree, Index - 1>(visit);
  }
}

// Calls visit(component, term, factor) for each monomial of the graph's operators D: 1, the vector, and r^2 Y_2.
template <int Degree, class Visit>
FRESHET_INLINE void for_each_monomial(const Visit& visit) {
  FRESHET_GPU_UNROLL
  for (int i = 0; i < (Degree == 0 ? 1 : 4); ++i) visit(i, i, 1.0);
  if constexpr (Degree == 2) {
    constexpr double kRoot15 = 3.872983346207417, kRoot5 = 2.23606797749979;
    constexpr int kXX = 4, kXY = 5, kXZ = 6, kYY = 7, kYZ = 8, kZZ = 9;
    visit(4, kXZ, kRoot15);
    visit(5, kXY, kRoot15);
    visit(6, kYY, kRoot5);
    visit(6, kXX, -kRoot5 / 2);
    visit(6, kZZ, -kRoot5 / 2);
    visit(7, kYZ, kRoot15);
    visit(8, kZZ, kRoot15 / 2);
    visit(8, kXX, -kRoot15 / 2);
  }
}

// One term of a potential at an atom, and its change as the atom moves.
struct FieldTerm {
  double value, gradient[3];
};

// From the potential's derivatives up to one degree higher.
template <int Degree>
FRESHET_INLINE void set_fields(const double* derivatives, FieldTerm* fields) {
  for_each_term<Degree>([&](CartesianTerm term) {
    fields[term.index()] = {derivatives[term.index()],
                            {derivatives[term.raised(0).index()], derivatives[term.raised(1).index()],
                             derivatives[term.raised(2).index()]}};
  });
}

// Adds the symmetric part of factor * u v^T, in Voigt order.
FRESHET_INLINE void add_outer_product(double* virial, double factor, const double* u, const double* v) {
  FRESHET_UNROLL
  for (int a = 0; a < 3; ++a) {
    const int b = (a + 1) % 3, c = (a + 2) % 3;
    virial[a] += factor * u[a] * v[a];
    virial[3 + a] += factor * (u[b] * v[c] + u[c] * v[b]) / 2;
  }
}

}  // namespace freshet
