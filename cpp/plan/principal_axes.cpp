#include "plan/principal_axes.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace freshet {
namespace {

// The singular vectors are sought within a space of so many more dimensions than are wanted.
constexpr int kSpareAxes = 6, kMostSweeps = 12;

Tensor zeros(int rows, int columns) { return {{rows, columns}, std::vector<double>(size_t(rows) * columns)}; }
double* row_of(Tensor& matrix, int row) { return matrix.values.data() + size_t(row) * matrix.shape[1]; }
const double* row_of(const Tensor& matrix, int row) { return matrix.values.data() + size_t(row) * matrix.shape[1]; }

void add_scaled(double* __restrict to, double factor, const double* __restrict from, int size) {
  for (int i = 0; i < size; ++i) to[i] += factor * from[i];
}

// Jacobi's method, which finds the small eigenvalues of a graded matrix accurately. Returns the eigenvectors as rows.
Tensor diagonalise(Tensor& symmetric) {
  const int size = symmetric.shape[0];
  Tensor vectors = zeros(size, size);
  for (int i = 0; i < size; ++i) row_of(vectors, i)[i] = 1;
  bool rotated = true;
  for (int sweep = 0; rotated && sweep < kMostSweeps; ++sweep) {
    rotated = false;
    for (int a = 0; a < size; ++a) {
      for (int b = a + 1; b < size; ++b) {
        double *first = row_of(symmetric, a), *second = row_of(symmetric, b);
        if (!(first[b] * first[b] > 1e-6 * std::abs(first[a] * second[b]))) continue;
        rotated = true;
        const double ratio = (first[a] - second[b]) / (2 * first[b]);
        const double tangent = std::copysign(1, ratio) / (std::abs(ratio) + std::sqrt(1 + ratio * ratio));
        const double cosine = 1 / std::sqrt(1 + tangent * tangent), sine = tangent * cosine;
        const auto rotate = [&](double& x, double& y) {
          const double old = x;
          x = cosine * old + sine * y, y = cosine * y - sine * old;
        };
        for (int i = 0; i < size; ++i)
          rotate(first[i], second[i]), rotate(row_of(vectors, a)[i], row_of(vectors, b)[i]);
        for (int i = 0; i < size; ++i) rotate(row_of(symmetric, i)[a], row_of(symmetric, i)[b]);
      }
    }
  }
  return vectors;
}

}  // namespace

double dot(const double* a, const double* b, int size) {
  constexpr int kChains = 8;  // which the compiler may keep in vectors
  double sums[kChains] = {};
  int i = 0;
  for (; i + kChains <= size; i += kChains) {
    for (int k = 0; k < kChains; ++k) sums[k] += a[i + k] * b[i + k];
  }
  for (; i < size; ++i) sums[0] += a[i] * b[i];
  return std::accumulate(sums, sums + kChains, 0.0);
}

Tensor product(const Tensor& left, const Tensor& right) {
  const int inner = left.shape[1], columns = right.shape[1];
  Tensor result = zeros(left.shape[0], columns);
  for (int row = 0; row < left.shape[0]; ++row) {
    const double* factors = row_of(left, row);
    double* __restrict sums = row_of(result, row);
    int k = 0;
    for (; k + 4 <= inner; k += 4) {
      const double *a = row_of(right, k), *b = a + columns, *c = b + columns, *d = c + columns;
      const double f[] = {factors[k], factors[k + 1], factors[k + 2], factors[k + 3]};
      for (int i = 0; i < columns; ++i) sums[i] += (f[0] * a[i] + f[1] * b[i]) + (f[2] * c[i] + f[3] * d[i]);
    }
    for (; k < inner; ++k) add_scaled(sums, factors[k], row_of(right, k), columns);
  }
  return result;
}

Tensor transposed(const Tensor& matrix) {
  Tensor result = zeros(matrix.shape[1], matrix.shape[0]);
  for (int row = 0; row < matrix.shape[0]; ++row) {
    for (int column = 0; column < matrix.shape[1]; ++column) row_of(result, column)[row] = row_of(matrix, row)[column];
  }
  return result;
}

Tensor spanning_rows(Tensor rows, int most) {
  const int count = rows.shape[0], size = rows.shape[1];
  std::vector<double> squares(count);
  for (int i = 0; i < count; ++i) squares[i] = dot(row_of(rows, i), row_of(rows, i), size);
  Tensor axes{{0, size}, {}};
  double floor = 0;
  while (axes.shape[0] < std::min({most, count, size})) {
    const int pivot = int(std::max_element(squares.begin(), squares.end()) - squares.begin());
    if (!(squares[pivot] > floor)) break;
    floor = std::max(floor, 1e-24 * squares[pivot]);
    std::vector<double> axis(row_of(rows, pivot), row_of(rows, pivot) + size);
    // What is left of a row is small, and rounding has turned it.
    for (int k = 0; k < axes.shape[0]; ++k) {
      add_scaled(axis.data(), -dot(axis.data(), row_of(axes, k), size), row_of(axes, k), size);
    }
    const double length = std::sqrt(dot(axis.data(), axis.data(), size));
    for (double& entry : axis) axes.values.push_back(entry /= length);
    ++axes.shape[0];
    for (int i = 0; i < count; ++i) {
      double* row = row_of(rows, i);
      add_scaled(row, -dot(row, axis.data(), size), axis.data(), size);
      squares[i] = dot(row, row, size);
    }
  }
  return axes;
}

Tensor principal_axes(const Tensor& rows, int rank) {
  const Tensor space = spanning_rows(rows, rank + kSpareAxes), coordinates = product(rows, transposed(space));
  Tensor squares = product(transposed(coordinates), coordinates);
  const Tensor vectors = product(diagonalise(squares), space);
  std::vector<int> order(space.shape[0]);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return row_of(squares, a)[a] > row_of(squares, b)[b]; });
  Tensor axes = zeros(rank, rows.shape[1]);
  for (int k = 0; k < std::min(rank, space.shape[0]); ++k) {
    std::copy_n(row_of(vectors, order[k]), rows.shape[1], row_of(axes, k));
  }
  return axes;
}

}  // namespace freshet
