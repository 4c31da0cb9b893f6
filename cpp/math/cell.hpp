// Arithmetic on 3-vectors and 3 x 3 matrices.
#pragma once

#include "math/portable.hpp"

namespace freshet {

// One vector a row.
struct Cell {
  double row[3][3];
};

FRESHET_INLINE Cell identity() { return {{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}}; }

FRESHET_INLINE double dot(const double* a, const double* b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

FRESHET_INLINE void add_scaled(double* to, double factor, const double* vector) {
  for (int a = 0; a < 3; ++a) to[a] += factor * vector[a];
}

FRESHET_INLINE void add_scaled(Cell& to, double factor, const Cell& matrix) {
  for (int k = 0; k < 3; ++k) add_scaled(to.row[k], factor, matrix.row[k]);
}

FRESHET_INLINE Cell scaled(double factor, const Cell& matrix) {
  Cell result{};
  add_scaled(result, factor, matrix);
  return result;
}

// Adds factor * vector * matrix, for a row vector.
FRESHET_INLINE void add_product(double* to, double factor, const double* vector, const Cell& matrix) {
  for (int k = 0; k < 3; ++k) add_scaled(to, factor * vector[k], matrix.row[k]);
}

FRESHET_INLINE Cell product(const Cell& left, const Cell& right) {
  Cell result{};
  for (int i = 0; i < 3; ++i) add_product(result.row[i], 1, left.row[i], right);
  return result;
}

FRESHET_INLINE Cell transpose(const Cell& matrix) {
  Cell result;
  for (int i = 0; i < 9; ++i) result.row[i / 3][i % 3] = matrix.row[i % 3][i / 3];
  return result;
}

FRESHET_INLINE double squared_norm(const Cell& m) {
  return dot(m.row[0], m.row[0]) + dot(m.row[1], m.row[1]) + dot(m.row[2], m.row[2]);
}

FRESHET_INLINE void cross(const double* u, const double* v, double* normal) {
  for (int a = 0; a < 3; ++a) normal[a] = u[(a + 1) % 3] * v[(a + 2) % 3] - u[(a + 2) % 3] * v[(a + 1) % 3];
}

FRESHET_INLINE double volume(const Cell& cell) {
  double normal[3];
  cross(cell.row[1], cell.row[2], normal);
  return fabs(dot(normal, cell.row[0]));
}

FRESHET_INLINE Cell inverse(const Cell& cell) {
  Cell result;
  for (int k = 0; k < 3; ++k) {
    double normal[3];
    cross(cell.row[(k + 1) % 3], cell.row[(k + 2) % 3], normal);
    for (int a = 0; a < 3; ++a) result.row[a][k] = normal[a] / dot(normal, cell.row[k]);
  }
  return result;
}

}  // namespace freshet
