#pragma once

#include "engine.hpp"

namespace freshet::binding {

struct Frame {
  int64_t step;
  py::array_t<double> positions, cell, momenta;
  Results results;
};

class Dynamics {
 public:
  Dynamics(Engine& engine, double timestep, double friction, double cell_mobility, uint64_t seed,
           bool free_centre_of_mass)
      : engine_(engine) {
    const freshet_dynamics_options options{timestep, friction, cell_mobility, seed, free_centre_of_mass};
    freshet_dynamics* dynamics = nullptr;
    call_core([&] { return freshet_dynamics_create(engine.handle(), &options, &dynamics); });
    handle_.reset(dynamics);
  }

  void add(const Array<int32_t>& numbers, const Array<double>& positions, const Array<double>& cell,
           const Array<bool>& pbc, const Array<double>& masses, const Array<double>& momenta,
           const std::optional<Array<uint8_t>>& fixed, double thermal_energy, double pressure, int64_t step,
           const py::object& state) {
    const py::ssize_t atoms = numbers.size();
    const freshet_replica replica{structure_of(numbers, positions, cell, pbc, state),
                                  checked_data<double>(masses, {atoms}, "masses"),
                                  checked_data<double>(momenta, {atoms, 3}, "momenta"),
                                  checked_data(fixed, {atoms, 3}, "fixed"),
                                  thermal_energy,
                                  pressure,
                                  step};
    call_core([&] { return freshet_dynamics_add(handle_.get(), &replica); });
    sizes_.push_back(atoms);
  }

  void run(int64_t until) {
    engine_.take_turn([&](freshet_interrupt interrupt, void* context) {
      return freshet_dynamics_run(handle_.get(), until, interrupt, context);
    });
  }

  std::vector<Frame> frames() {
    std::vector<Frame> frames;
    for (const py::ssize_t atoms : sizes_) {
      Frame frame{0, matrix(atoms, 3), matrix(3, 3), matrix(atoms, 3), Results(atoms, false)};
      freshet_frame raw{
          0, {}, frame.positions.mutable_data(), frame.momenta.mutable_data(), frame.results.destination()};
      engine_.take_turn([&](auto...) { return freshet_dynamics_read(handle_.get(), int64_t(frames.size()), &raw); });
      frame.step = raw.step;
      std::memcpy(frame.cell.mutable_data(), raw.cell, sizeof raw.cell);
      frame.results.take_totals(raw.results);
      frames.push_back(std::move(frame));
    }
    return frames;
  }

 private:
  Engine& engine_;
  std::vector<py::ssize_t> sizes_;
  std::unique_ptr<freshet_dynamics, decltype(&freshet_dynamics_free)> handle_{nullptr, freshet_dynamics_free};
};

}  // namespace freshet::binding
