#include "neighbours/box.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/error.hpp"

namespace freshet {
namespace {

Cell periodic_vectors(const Box& box) {
  Cell cell{};
  for (int k = 0; k < 3; ++k) {
    if (box.periodic[k]) std::copy_n(box.cell.row[k], 3, cell.row[k]);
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

Span span_of(Cell cell, const int32_t* periodic, int structure) {
  Span span;
  for (int k = 0; k < 3; ++k) {
    if (!periodic[k]) continue;
    const double length = std::sqrt(dot(cell.row[k], cell.row[k])), height = span.project_out(cell.row[k]);
    if (!(height > 1e-10 * length)) {
      fail_structure(structure, "Direction ", k, " is periodic, but its cell vector ",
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
    Cell axes = identity();
    double left[3];
    for (int a = 0; a < 3; ++a) left[a] = span.project_out(axes.row[a]);
    const auto best = std::max_element(left, left + 3) - left;
    add_scaled(cell.row[k], length / left[best], axes.row[best]);
    span.extend(axes.row[best], left[best]);
  }
}

// The whole-numbered combinations of the vectors that are shortest. Zero vectors stay as they are.
Cell shortest_basis(Cell cell) {
  Cell change = identity();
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

void choose_bins(Grid& grid, int atoms, int structure) {
  double nearby = 1;
  for (int k = 0; k < 3; ++k) {
    grid.bins[k] = grid.range[k] = 1;
    if (!grid.periodic[k]) continue;
    const double height = grid.height(k);
    const double bins = std::clamp(std::floor(height / grid.radius), 1.0, 1e6);
    const double range = std::ceil(grid.radius * bins / height);
    nearby *= 2 * range + 1;
    if (!(range <= kMaxShift && nearby <= 16 * kMaxNeighbours)) {
      fail_structure(structure, "The cell is only ", height, " A thick, which gives an atom thousands of neighbours",
                     ". Check that the cell is in Angstrom and has not collapsed.");
    }
    grid.bins[k] = int(bins);
    grid.range[k] = int(range);
  }
  grid.buckets = 1;
  while (grid.buckets < atoms / 2) grid.buckets *= 2;
}

}  // namespace

Box Box::of(const freshet_structure& structure) {
  Box box;
  std::memcpy(&box.cell, structure.cell, sizeof box.cell);
  for (int k = 0; k < 3; ++k) box.periodic[k] = structure.periodic[k] != 0;
  box.atoms = int(structure.atoms);
  if (structure.has_state) box.state = {true, structure.charge, structure.spin};
  return box;
}

freshet_structure Box::with_atoms(const int32_t* numbers, const double* positions) const {
  freshet_structure structure{atoms,       numbers,      positions, {}, {periodic[0], periodic[1], periodic[2]},
                              state.given, state.charge, state.spin};
  std::memcpy(structure.cell, &cell, sizeof cell);
  return structure;
}

void make_grids(const Box* boxes, int structures, double cutoff, std::vector<Grid>& grids) {
  grids.resize(structures);
  for (int s = 0, buckets = 0; s < structures; ++s) {
    const Box& box = boxes[s];
    Grid& grid = grids[s];
    const Cell given = periodic_vectors(box);
    const Span span = span_of(given, box.periodic, s);
    grid.radius = cutoff + kSkin;
    grid.basis_change = shortest_basis(given);
    grid.cell = product(grid.basis_change, given);
    complete(grid.cell, box.periodic, span, grid.radius);
    grid.inverse = inverse(grid.cell);
    std::copy_n(box.periodic, 3, grid.periodic);
    choose_bins(grid, box.atoms, s);
    grid.first_bucket = buckets;
    buckets += grid.buckets;
  }
}

}  // namespace freshet
