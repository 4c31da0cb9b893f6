#include "simulation/cell_filter.hpp"

#include <algorithm>

namespace freshet {
namespace {

// Series end when a term's squared norm is below this share of the first one's. A deformation is never far from 1.
constexpr double kNegligible = 1e-34;
constexpr int kMaxTerms = 500;
constexpr int kNewtonSteps = 4;

double overlap(const Cell& a, const Cell& b) {
  return dot(a.row[0], b.row[0]) + dot(a.row[1], b.row[1]) + dot(a.row[2], b.row[2]);
}

Cell plus_identity(Cell matrix, double factor) {
  add_scaled(matrix, factor, identity());
  return matrix;
}

struct Exponential {
  Cell value, derivative;
};

Exponential exponential_along(const Cell& matrix, const Cell& direction) {
  Exponential sum{identity(), {}}, term = sum;
  for (int k = 1; k < kMaxTerms && squared_norm(term.value) > kNegligible; ++k) {
    Cell derivative = product(term.derivative, matrix);
    add_scaled(derivative, 1, product(term.value, direction));
    term = {scaled(1.0 / k, product(term.value, matrix)), scaled(1.0 / k, derivative)};
    add_scaled(sum.value, 1, term.value);
    add_scaled(sum.derivative, 1, term.derivative);
  }
  return sum;
}

// Twice the inverse hyperbolic tangent of (M - 1) / (M + 1).
Cell logarithm(const Cell& matrix) {
  Cell power = product(plus_identity(matrix, -1), inverse(plus_identity(matrix, 1))), sum{};
  const Cell square = product(power, power);
  for (int k = 0; k < kMaxTerms && squared_norm(power) > kNegligible; ++k) {
    add_scaled(sum, 2.0 / (2 * k + 1), power);
    power = product(power, square);
  }
  return sum;
}

}  // namespace

CellFilter::CellFilter(const Box& start, const freshet_batch_options& options, double pressure)
    : start_(start),
      strains_(start, options.fixed_strains),
      constraint_(options.cell_constraint),
      dilation_(strains_.free_part(identity())),
      atoms_(start.atoms),
      pressure_(pressure) {}

bool CellFilter::can_dilate() const { return squared_norm(dilation_) > 1e-6; }

Cell CellFilter::constrained(Cell strain) const {
  strain = strains_.free_part(strain);
  if (constraint_ == FRESHET_FREE_CELL) return strain;
  const Cell uniform = scaled(overlap(strain, dilation_) / squared_norm(dilation_), dilation_);
  if (constraint_ == FRESHET_CONSTANT_SHAPE) return uniform;
  add_scaled(strain, -1, uniform);
  return strain;
}

// Coordinates with no trace keep the volume, but a mask that cuts parts out of the deformation changes it a little.
void CellFilter::restore_volume() {
  for (int step = 0; step < kNewtonSteps; ++step) {
    const double slope = overlap(transpose(inverse(deformation_)), dilation_);
    add_scaled(deformation_, -std::log(volume(deformation_)) / slope, dilation_);
  }
}

Cell CellFilter::cell() const {
  Cell cell = product(start_.cell, deformation_);
  for (int k = 0; k < 3; ++k) {
    if (!start_.periodic[k]) std::copy_n(start_.cell.row[k], 3, cell.row[k]);
  }
  return cell;
}

void CellFilter::move_to(const Cell& coordinates) {
  const Cell gradient = exponential_along(scaled(1 / atoms_, coordinates), {}).value;
  deformation_ = plus_identity(strains_.free_part(transpose(plus_identity(gradient, -1))), 1);
  if (constraint_ == FRESHET_CONSTANT_VOLUME) restore_volume();
  coordinates_ = scaled(atoms_, logarithm(transpose(deformation_)));
}

Cell CellFilter::forces(const Cell& virial) const {
  const Cell push = constrained(scaled(-1, plus_identity(virial, pressure_ * volume(cell()))));
  const Cell on_gradient = product(push, inverse(deformation_));
  // The adjoint of the exponential's derivative is its derivative at the transpose.
  return scaled(1 / atoms_, exponential_along(scaled(1 / atoms_, transpose(coordinates_)), on_gradient).derivative);
}

}  // namespace freshet
