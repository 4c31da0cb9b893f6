#include "neighbours/geometry.hpp"

#include <algorithm>
#include <cmath>

#include "error.hpp"

namespace freshet {
namespace {

constexpr double kSkin = 0.5;

double dot(const double* a, const double* b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

void add_scaled(double* to, double factor, const double* vector) {
  for (int a = 0; a < 3; ++a) to[a] += factor * vector[a];
}

Cell product(const Cell& left, const Cell& right) {
  Cell result{};
  for (int i = 0; i < 3; ++i) {
    for (int k = 0; k < 3; ++k) add_scaled(result.row[i], left.row[i][k], right.row[k]);
  }
  return result;
}

Cell inverse(const Cell& cell) {
  Cell result;
  for (int k = 0; k < 3; ++k) {
    const double *u = cell.row[(k + 1) % 3], *v = cell.row[(k + 2) % 3];
    const double normal[3] = {u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]};
    for (int a = 0; a < 3; ++a) result.row[a][k] = normal[a] / dot(normal, cell.row[k]);
  }
  return result;
}

Cell periodic_vectors(const freshet_structure& structure) {
  Cell cell{};
  for (int k = 0; k < 3; ++k) {
    if (structure.periodic[k]) std::copy_n(structure.cell[k], 3, cell.row[k]);
  }
  return cell;
}

// An orthonormal basis that grows by Gram-Schmidt.
class Span {
 public:
  // Removes the part of `vector` inside the span, and returns the length that is left.
  double project_out(double* vector) const {
    for (int i = 0; i < size_; ++i) add_scaled(vector, -dot(vector, units_[i]), units_[i]);
    return std::sqrt(dot(vector, vector));
  }
  void extend(const double* normal, double length) { add_scaled(units_[size_++], 1 / length, normal); }

 private:
  double units_[3][3] = {};
  int size_ = 0;
};

Span span_of(Cell cell, const int32_t* periodic) {
  Span span;
  for (int k = 0; k < 3; ++k) {
    if (!periodic[k]) continue;
    const double length = std::sqrt(dot(cell.row[k], cell.row[k])), height = span.project_out(cell.row[k]);
    if (!(height > 1e-10 * length)) {
      fail(FRESHET_BAD_STRUCTURE, "Direction ", k, " is periodic, but its cell vector ",
           length == 0 ? "is zero" : "lies in the line or plane of the others",
           ". Set the cell, or turn that direction's periodicity off.");
    }
    span.extend(cell.row[k], height);
  }
  return span;
}

// Gives each direction that is not periodic a vector of this length, normal to all others.
void complete(Cell& cell, const int32_t* periodic, Span span, double length) {
  for (int k = 0; k < 3; ++k) {
    if (periodic[k]) continue;
    Cell axes{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
    double left[3];
    for (int a = 0; a < 3; ++a) left[a] = span.project_out(axes.row[a]);
    const auto best = std::max_element(left, left + 3) - left;
    add_scaled(cell.row[k], length / left[best], axes.row[best]);
    span.extend(axes.row[best], left[best]);
  }
}

// The whole-numbered combinations of the vectors that are shortest. Zero vectors stay as they are.
Cell shortest_basis(Cell cell) {
  Cell change{{{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
  const auto shorten = [&](int k, double of_next, double of_last) {
    Cell trial = cell, trial_change = change;
    for (Cell* matrix : {&trial, &trial_change}) {
      add_scaled(matrix->row[k], of_next, matrix->row[(k + 1) % 3]);
      add_scaled(matrix->row[k], of_last, matrix->row[(k + 2) % 3]);
    }
    if (!(dot(trial.row[k], trial.row[k]) < 0.999 * dot(cell.row[k], cell.row[k]))) return false;
    cell = trial;
    change = trial_change;
    return true;
  };
  const auto multiple = [&](int k, int other) {
    const double square = dot(cell.row[other % 3], cell.row[other % 3]);
    return square > 0 ? -std::round(dot(cell.row[k], cell.row[other % 3]) / square) : 0;
  };
  for (bool progress = true; progress;) {
    progress = false;
    for (int k = 0; k < 3; ++k) {
      progress |= shorten(k, multiple(k, k + 1), 0) || shorten(k, 0, multiple(k, k + 2)) || shorten(k, 1, 1) ||
                  shorten(k, 1, -1) || shorten(k, -1, 1) || shorten(k, -1, -1);
    }
  }
  return change;
}

void choose_bins(Grid& grid, size_t atoms) {
  double nearby = 1;
  for (int k = 0; k < 3; ++k) {
    grid.bins[k] = grid.range[k] = 1;
    if (!grid.periodic[k]) continue;
    const double height = 1 / std::hypot(grid.inverse.row[0][k], grid.inverse.row[1][k], grid.inverse.row[2][k]);
    const double bins = std::clamp(std::floor(height / grid.radius), 1.0, 1e6);
    const double range = std::ceil(grid.radius * bins / height);
    nearby *= 2 * range + 1;
    if (!(range <= kMaxShift && nearby <= 16 * kMaxNeighbours)) {
      fail(FRESHET_BAD_STRUCTURE, "The cell is only ", height, " A thick, which gives an atom thousands of neighbours",
           ". Check that the cell is in Angstrom and has not collapsed.");
    }
    grid.bins[k] = int(bins);
    grid.range[k] = int(range);
  }
  grid.buckets = 1;
  while (size_t(grid.buckets) < atoms / 2) grid.buckets *= 2;
}

}  // namespace

void Geometry::reset(const freshet_structure& structure, const std::vector<int>& order) {
  const Cell given = periodic_vectors(structure);
  const Span span = span_of(given, structure.periodic);
  basis_change_ = shortest_basis(given);
  cell_ = product(basis_change_, given);
  grid_.radius = cutoff_ + kSkin;
  complete(cell_, structure.periodic, span, grid_.radius);
  grid_.cell = cell_;
  grid_.inverse = inverse(cell_);
  for (int k = 0; k < 3; ++k) grid_.periodic[k] = structure.periodic[k] != 0;
  choose_bins(grid_, order.size());

  wraps_.resize(3 * order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    const double* position = structure.positions + 3 * size_t(order[i]);
    for (int k = 0; k < 3; ++k) wraps_[3 * i + k] = grid_.periodic[k] ? std::floor(grid_.fraction(position, k)) : 0;
  }
  place_atoms(structure, order);
  listed_positions_ = positions_;
}

bool Geometry::follow(const freshet_structure& structure, const std::vector<int>& order) {
  cell_ = product(basis_change_, periodic_vectors(structure));
  for (int k = 0; k < 3; ++k) {
    if (grid_.periodic[k] != (structure.periodic[k] != 0)) return false;
    if (!grid_.periodic[k]) std::copy_n(grid_.cell.row[k], 3, cell_.row[k]);
  }
  place_atoms(structure, order);

  // The deformation shortens no vector by more than the share `strain`. What atoms move on top of it counts twice.
  const Cell deformation = product(grid_.inverse, cell_);
  double strain_squared = 0, most_squared = 0;
  for (int i = 0; i < 3; ++i) {
    for (int j = 0; j < 3; ++j) strain_squared += std::pow(deformation.row[i][j] - (i == j), 2);
  }
  for (size_t i = 0; i < positions_.size(); i += 3) {
    double moved[3] = {positions_[i], positions_[i + 1], positions_[i + 2]};
    for (int k = 0; k < 3; ++k) add_scaled(moved, -listed_positions_[i + k], deformation.row[k]);
    most_squared = std::max(most_squared, dot(moved, moved));
  }
  return grid_.radius * (1 - std::sqrt(strain_squared)) - 2 * std::sqrt(most_squared) >= cutoff_;
}

void Geometry::place_atoms(const freshet_structure& structure, const std::vector<int>& order) {
  positions_.resize(3 * order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    double* position = &positions_[3 * i];
    std::copy_n(structure.positions + 3 * size_t(order[i]), 3, position);
    for (int k = 0; k < 3; ++k) add_scaled(position, -wraps_[3 * i + k], cell_.row[k]);
  }
}

}  // namespace freshet
