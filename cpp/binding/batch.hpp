#pragma once

#include <map>

#include "engine.hpp"
#include "springs.hpp"

namespace freshet::binding {

using OutputWidths = std::vector<std::pair<std::string, int>>;

struct Outcome {
  Outcome(const freshet_outcome& raw, const OutputWidths& widths)
      : label(raw.label),
        steps(std::max<int64_t>(0, raw.evaluations - 1)),
        converged(raw.converged),
        charge(raw.structure.has_state && !std::isnan(raw.structure.charge) ? raw.structure.charge : 0),
        positions(matrix(raw.structure.atoms, 3, raw.structure.positions)),
        cell(matrix(3, 3, raw.structure.cell[0])) {
    if (raw.error) error = raw.error;
    if (raw.evaluations == 0) return;
    for (int64_t i = 0; raw.trajectory && i < raw.evaluations; ++i) trajectory.emplace_back(raw.trajectory[i], widths);
    for (size_t i = 0; i < widths.size(); ++i) {
      outputs[widths[i].first] = matrix(raw.structure.atoms, widths[i].second, raw.outputs[i]);
    }
    results.emplace(raw.structure.atoms, false).take_totals(raw.results);
    std::copy_n(raw.results.energies, raw.structure.atoms, results->energies.mutable_data());
    std::copy_n(raw.results.forces, 3 * raw.structure.atoms, results->forces.mutable_data());
  }

  // One call costs a fraction of reading each attribute.
  py::tuple as_tuple() const {
    py::object values = py::none();
    if (results) {
      values = py::make_tuple(results->energy, results->energies, results->forces, results->virial, outputs, charge);
    }
    py::list steps_taken;
    for (const Outcome& step : trajectory) steps_taken.append(step.as_tuple());
    return py::make_tuple(label, error, converged, steps, py::make_tuple(positions, cell), values, steps_taken);
  }

  int64_t label, steps;
  bool converged;
  double charge;
  std::optional<std::string> error;
  py::array_t<double> positions, cell;
  std::optional<Results> results;
  std::map<std::string, py::array_t<double>> outputs;
  std::vector<Outcome> trajectory;
};

class Batch {
 public:
  Batch(Engine& engine, const std::string& optimizer, int64_t steps, double fmax, double pressure,
        const std::optional<Array<bool>>& mask, int64_t atoms, bool constant_volume, bool constant_shape,
        bool trajectories, const std::vector<std::string>& outputs)
      : engine_(engine) {
    if (optimizer != "lbfgs" && optimizer != "fire") throw py::value_error("The optimizer must be 'lbfgs' or 'fire'.");
    if (constant_volume && constant_shape) throw py::value_error("A cell can keep its volume or its shape, not both.");
    freshet_batch_options options{};
    options.optimizer = optimizer == "fire" ? FRESHET_FIRE : FRESHET_LBFGS;
    options.steps = steps;
    options.fmax = fmax;
    options.pressure = pressure;
    options.atoms = atoms;
    if (constant_volume) options.cell_constraint = FRESHET_CONSTANT_VOLUME;
    if (constant_shape) options.cell_constraint = FRESHET_CONSTANT_SHAPE;
    options.keep_trajectories = trajectories;
    std::vector<const char*> names;
    for (const std::string& name : outputs) {
      names.push_back(name.c_str());
      widths_.emplace_back(name, engine.output_width(name));
    }
    names.push_back(nullptr);
    options.outputs = names.data();
    const bool* free = checked_data(mask, {3, 3}, "mask");
    for (int i = 0; free && i < 9; ++i) options.fixed_strains[i / 3][i % 3] = !free[i];
    freshet_batch* batch = nullptr;
    engine.take_turn([&](auto...) { return freshet_batch_create(engine.handle(), &options, &batch); });
    handle_.reset(batch);
  }

  void add(int64_t label, const Array<int32_t>& numbers, const Array<double>& positions, const Array<double>& cell,
           const Array<bool>& pbc, bool relax_cell, const std::optional<Array<uint8_t>>& fixed,
           const std::optional<Array<double>>& rotations, const std::optional<Array<int32_t>>& images,
           const py::object& state, double pressure, bool single_point, const std::optional<Array<double>>& springs) {
    if (rotations.has_value() != images.has_value()) throw py::value_error("Give both rotations and images.");
    const py::ssize_t atoms = numbers.size(), operations = rotations ? rotations->size() / 9 : 0;
    const std::vector<freshet_spring> own_springs = springs_of(springs);
    const freshet_job job{label,
                          structure_of(numbers, positions, cell, pbc, state),
                          relax_cell,
                          checked_data(fixed, {atoms, 3}, "fixed"),
                          operations,
                          checked_data(rotations, {operations, 3, 3}, "rotations"),
                          checked_data(images, {operations, atoms}, "images"),
                          pressure,
                          single_point,
                          int64_t(own_springs.size()),
                          own_springs.data()};
    // This keeps the GIL: getting it back from a busy thread would take far longer than the call.
    raise_failure(freshet_batch_add(handle_.get(), &job));
  }

  std::vector<Outcome> advance() {
    const freshet_outcome* outcomes = nullptr;
    int64_t count = 0;
    engine_.take_turn([&](freshet_interrupt interrupt, void* context) {
      return freshet_batch_advance(handle_.get(), &outcomes, &count, interrupt, context);
    });
    std::vector<Outcome> copies;
    for (int64_t i = 0; i < count; ++i) copies.emplace_back(outcomes[i], widths_);
    return copies;
  }

  freshet_batch_state state() const { return freshet_batch_inspect(handle_.get()); }

 private:
  Engine& engine_;
  OutputWidths widths_;
  std::unique_ptr<freshet_batch, decltype(&freshet_batch_free)> handle_{nullptr, freshet_batch_free};
};

}  // namespace freshet::binding
