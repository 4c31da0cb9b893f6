#include "simulation/relaxation.hpp"

#include <algorithm>
#include <cstring>

#include "simulation/springs.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

Vector times(const Vector& rows, const Cell& matrix) {
  Vector result(rows.size());
  for (size_t i = 0; i < rows.size(); i += 3) add_product(&result[i], 1, &rows[i], matrix);
  return result;
}

void append(Vector& rows, const Cell& matrix) {
  for (const auto& row : matrix.row) rows.insert(rows.end(), row, row + 3);
}

}  // namespace

Relaxation::Relaxation(const freshet_job& job, const freshet_batch_options& options)
    : label_(job.label),
      most_steps_(job.single_point ? 0 : options.steps),
      pressure_(options.pressure + job.pressure),
      numbers_(job.structure.numbers, job.structure.numbers + job.structure.atoms),
      images_(job.images, job.images + job.operations * job.structure.atoms),
      rotations_(job.operations),
      optimizer_(make_optimizer(options.optimizer)),
      box_(Box::of(job.structure)),
      next_box_(box_),
      start_box_(box_),
      positions_(job.structure.positions, job.structure.positions + 3 * job.structure.atoms),
      next_positions_(positions_),
      start_positions_(positions_),
      energies_(numbers_.size()),
      forces_(positions_.size()) {
  if (job.fixed) fixed_.assign(job.fixed, job.fixed + positions_.size());
  for (size_t r = 0; r < rotations_.size(); ++r) std::memcpy(&rotations_[r], job.rotations + 9 * r, sizeof(Cell));
  if (std::any_of(images_.begin(), images_.end(), [&](int32_t atom) { return atom < 0 || atom >= box_.atoms; })) {
    fail("A symmetry operation names an atom that the structure lacks. Find the symmetry of this structure again.");
  }
  try {
    springs_ = checked_springs(job.springs, job.spring_count, box_.atoms);
  } catch (const Error& error) {
    fail(error.what());
  }
  const auto periodic = std::count(box_.periodic, box_.periodic + 3, 1);
  if (!job.relax_cell || numbers_.empty() || periodic == 0) return;
  if (pressure_ != 0 && periodic < 3) {
    fail(text("A pressure can't act on a ", periodic == 2 ? "slab" : "wire", ", which is not periodic in all three ",
              "directions: its volume counts the vacuum. Relax it with no pressure, or check its pbc."));
  }
  filter_.emplace(box_, options, pressure_);
  if (options.cell_constraint != FRESHET_FREE_CELL && !filter_->can_dilate()) {
    fail("A constant volume or shape needs a cell that can stretch along a periodic direction. Free one in the mask.");
  }
}

void Relaxation::fail(const std::string& reason) {
  if (collapse_check_) return end_with(collapse_check_->message());
  end_with(evaluations_ == 0 ? reason : text("In step ", evaluations_, ": ", reason));
}

void Relaxation::end_with(std::string error) {
  error_ = std::move(error);
  converged_ = false;
  ended_ = true;
}

freshet_results Relaxation::destination() {
  if (collapse_check_) return {};
  return {0, {}, energies_.data(), forces_.data(), nullptr};
}

void Relaxation::take_outputs(const std::vector<NamedRows>& outputs, size_t first) {
  if (collapse_check_) return;
  outputs_.rows.clear();
  for (const NamedRows& output : outputs) {
    const auto begin = output.rows.begin() + first * output.width;
    outputs_.rows.emplace_back(begin, begin + numbers_.size() * output.width);
  }
}

const double* const* Relaxation::Outputs::view() {
  starts.clear();
  for (const Vector& output : rows) starts.push_back(output.data());
  return starts.data();
}

void Relaxation::advance(const freshet_results& results, const freshet_batch_options& options,
                         const Evaluator& evaluator) {
  if (collapse_check_) {
    collapse_check_->take(results.energy);
    return go_on_checking();
  }
  results_ = results;
  positions_ = next_positions_;
  box_ = next_box_;
  if (options.keep_trajectories) frames_.push_back({box_, positions_, energies_, forces_, results, outputs_});
  Vector forces = forces_;
  SpringSums springs;
  if (!springs_.empty())
    springs = add_spring_forces(springs_, positions_.data(), box_.cell, lattice_of(box_), forces.data());
  forces = constrained_forces(forces);
  if (filter_) {
    forces = times(forces, transpose(filter_->deformation()));
    append(forces, filter_->forces(symmetric_virial(springs.virial)));
  }
  const double largest = longest_row(forces);
  converged_ = largest < options.fmax;
  // With no force at all there is no direction, whatever fmax is.
  if (evaluations_++ < most_steps_ && !converged_ && largest > 0) {
    Vector point = coordinates();
    optimizer_->step(point, forces);
    return move_to(std::move(point));
  }
  ended_ = most_steps_ == 0 || numbers_.empty();
  if (ended_) return;
  double binding = results.energy;
  for (const int number : numbers_) binding -= evaluator.energy_offset(number);
  const CollapseCheck::Arrangement start{start_positions_, start_box_}, end{positions_, box_};
  collapse_check_.emplace(numbers_, start, end, converged_, filter_ ? pressure_ : 0, results.energy,
                          binding / box_.atoms);
  go_on_checking();
}

void Relaxation::go_on_checking() {
  if (collapse_check_->needs_evaluation()) return collapse_check_->place(next_positions_, next_box_);
  if (collapse_check_->has_collapsed()) end_with(collapse_check_->message());
  ended_ = true;
}

// Steps are sums of symmetric forces, so they keep the symmetry; and a symmetric strain leaves its rotations valid.
Vector Relaxation::constrained_forces(const Vector& given) const {
  Vector forces = rotations_.empty() ? given : Vector(given.size());
  const int32_t* image = images_.data();
  for (const Cell& rotation : rotations_) {
    const Cell on_rows = transpose(rotation);
    for (size_t i = 0; i < forces.size(); i += 3) {
      add_product(&forces[3 * size_t(*image++)], 1.0 / rotations_.size(), &given[i], on_rows);
    }
  }
  for (size_t i = 0; i < fixed_.size(); ++i) {
    if (fixed_[i]) forces[i] = 0;
  }
  return forces;
}

Cell Relaxation::symmetric_virial(const Cell& of_springs) const {
  const double* v = results_.virial;
  Cell virial{{{v[0], v[5], v[4]}, {v[5], v[1], v[3]}, {v[4], v[3], v[2]}}};
  add_scaled(virial, 1, of_springs);
  Cell mean{};
  for (const Cell& rotation : rotations_) {
    add_scaled(mean, 1.0 / rotations_.size(), product(product(rotation, virial), transpose(rotation)));
  }
  return rotations_.empty() ? virial : mean;
}

Vector Relaxation::coordinates() const {
  if (!filter_) return positions_;
  Vector point = times(positions_, inverse(filter_->deformation()));
  append(point, filter_->coordinates());
  return point;
}

void Relaxation::move_to(Vector point) {
  Vector carried = fixed_.empty() ? Vector() : coordinates();
  if (filter_) {
    Cell cell_coordinates;
    std::memcpy(&cell_coordinates, &point[positions_.size()], sizeof(Cell));
    filter_->move_to(cell_coordinates);
    next_box_.cell = filter_->cell();
    point.resize(positions_.size());
    point = times(point, filter_->deformation());
    carried = times(carried, filter_->deformation());
  }
  for (size_t i = 0; i < fixed_.size(); ++i) {
    if (fixed_[i]) point[i] = carried[i];
  }
  next_positions_ = std::move(point);
}

freshet_outcome Relaxation::outcome() {
  freshet_outcome outcome{};
  outcome.label = label_;
  outcome.error = error_.empty() ? nullptr : error_.c_str();
  outcome.converged = converged_;
  outcome.evaluations = evaluations_;
  outcome.structure = box_.with_atoms(numbers_.data(), positions_.data());
  outcome.results = results_;
  outcome.outputs = outputs_.view();
  trajectory_.clear();
  for (Frame& frame : frames_) {
    frame.results.energies = frame.energies.data();
    frame.results.forces = frame.forces.data();
    const freshet_structure structure = frame.box.with_atoms(numbers_.data(), frame.positions.data());
    trajectory_.push_back({label_, nullptr, false, int64_t(trajectory_.size()) + 1, structure, frame.results, nullptr,
                           frame.outputs.view()});
  }
  if (!trajectory_.empty()) outcome.trajectory = trajectory_.data();
  return outcome;
}

}  // namespace freshet
