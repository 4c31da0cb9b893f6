#pragma once

#include "engine.hpp"
#include "springs.hpp"

namespace freshet::binding {

struct Frame {
  explicit Frame(py::ssize_t atoms)
      : positions(matrix(atoms, 3)), momenta(matrix(atoms, 3)), force_deviations(atoms), results(atoms, false) {}

  freshet_frame destination() {
    freshet_frame raw{};
    raw.positions = positions.mutable_data();
    raw.momenta = momenta.mutable_data();
    raw.force_deviations = force_deviations.mutable_data();
    raw.results = results.destination();
    return raw;
  }

  void take(const freshet_frame& raw) {
    step = raw.step;
    stopped = raw.stopped;
    if (raw.error) error = raw.error;
    supplied_energy = raw.supplied_energy;
    spring_energy = raw.spring_energy;
    cell = matrix(3, 3, raw.cell[0]);
    pressure_times_volume = matrix(3, 3, raw.pressure_times_volume[0]);
    results.take_totals(raw.results);
  }

  int64_t step = 0;
  bool stopped = false;
  std::optional<std::string> error;
  double supplied_energy = 0, spring_energy = 0;
  py::array_t<double> positions, momenta, force_deviations, cell, pressure_times_volume;
  Results results;
};

class Dynamics {
 public:
  using Rows = std::optional<Array<double>>;

  Dynamics(Engine& engine, double timestep, double friction, double cell_mobility, uint64_t seed,
           bool free_centre_of_mass, double rescaling_rate, double max_force_deviation)
      : engine_(engine) {
    const freshet_dynamics_options options{timestep,       friction,           cell_mobility, seed, free_centre_of_mass,
                                           rescaling_rate, max_force_deviation};
    freshet_dynamics* dynamics = nullptr;
    engine.take_turn([&](auto...) { return freshet_dynamics_create(engine.handle(), &options, &dynamics); });
    handle_.reset(dynamics);
  }

  void add(const Array<int32_t>& numbers, const Array<double>& positions, const Array<double>& cell,
           const Array<bool>& pbc, const Array<double>& masses, const Array<double>& momenta,
           const std::optional<Array<uint8_t>>& fixed, const Array<double>& thermal_energy,
           const Array<double>& pressure, int64_t step, const py::object& state, const Rows& free_directions,
           const Rows& bonds, const Rows& springs, bool fix_centre_of_mass, int64_t degrees_of_freedom,
           const Rows& strains, double supplied_energy, bool stopped) {
    const py::ssize_t atoms = numbers.size(), strain_count = strains ? strains->size() / 9 : 0;
    const std::vector<freshet_bond> own_bonds = bonds_of(bonds);
    const std::vector<freshet_spring> own_springs = springs_of(springs);
    freshet_replica replica{};
    replica.structure = structure_of(numbers, positions, cell, pbc, state);
    replica.masses = checked_data<double>(masses, {atoms}, "masses");
    replica.momenta = checked_data<double>(momenta, {atoms, 3}, "momenta");
    replica.fixed = checked_data(fixed, {atoms, 3}, "fixed");
    take_ramp(thermal_energy, "thermal_energy", replica.thermal_energy, replica.thermal_energy_ramp);
    take_ramp(pressure, "pressure", replica.pressure, replica.pressure_ramp);
    replica.step = step;
    replica.free_directions = checked_data(free_directions, {atoms, 3, 3}, "free_directions");
    replica.bond_count = int64_t(own_bonds.size());
    replica.bonds = own_bonds.data();
    replica.spring_count = int64_t(own_springs.size());
    replica.springs = own_springs.data();
    replica.fix_centre_of_mass = fix_centre_of_mass;
    replica.degrees_of_freedom = degrees_of_freedom;
    replica.strain_count = int32_t(strain_count);
    replica.strains = checked_data(strains, {strain_count, 3, 3}, "strains");
    replica.supplied_energy = supplied_energy;
    replica.stopped = stopped;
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
      const auto index = int64_t(frames.size());
      freshet_frame raw = frames.emplace_back(atoms).destination();
      engine_.take_turn([&](auto...) { return freshet_dynamics_read(handle_.get(), index, &raw); });
      frames.back().take(raw);
    }
    return frames;
  }

 private:
  // A row has the fields of a freshet_bond.
  static std::vector<freshet_bond> bonds_of(const Rows& array) {
    std::vector<freshet_bond> bonds;
    py::ssize_t rows;
    for (const double* row = checked_rows(array, 6, "bonds", rows); rows-- > 0; row += 6) {
      bonds.push_back({int32_t(row[0]), int32_t(row[1]), row[2], {int32_t(row[3]), int32_t(row[4]), int32_t(row[5])}});
    }
    return bonds;
  }

  static void take_ramp(const Array<double>& given, const char* name, double& constant, freshet_ramp& ramp) {
    if (given.ndim() == 0) {
      constant = *given.data();
    } else {
      ramp = {given.size() / 2, checked_data<double>(given, {given.size() / 2, 2}, name)};
    }
  }

  Engine& engine_;
  std::vector<py::ssize_t> sizes_;
  std::unique_ptr<freshet_dynamics, decltype(&freshet_dynamics_free)> handle_{nullptr, freshet_dynamics_free};
};

inline void bind_dynamics(py::module_& module) {
  using namespace pybind11::literals;
  py::class_<Frame>(module, "Frame")
      .def_readonly("step", &Frame::step)
      .def_readonly("stopped", &Frame::stopped)
      .def_readonly("error", &Frame::error)
      .def_readonly("positions", &Frame::positions)
      .def_readonly("cell", &Frame::cell)
      .def_readonly("momenta", &Frame::momenta)
      .def_readonly("results", &Frame::results)
      .def_readonly("force_deviations", &Frame::force_deviations)
      .def_readonly("supplied_energy", &Frame::supplied_energy)
      .def_readonly("spring_energy", &Frame::spring_energy)
      .def_readonly("pressure_times_volume", &Frame::pressure_times_volume);

  py::class_<Dynamics>(module, "Dynamics")
      .def(py::init<Engine&, double, double, double, uint64_t, bool, double, double>(), "engine"_a, py::kw_only(),
           "timestep"_a, "friction"_a = 0.0, "cell_mobility"_a = 0.0, "seed"_a = 0, "free_centre_of_mass"_a = false,
           "rescaling_rate"_a = 0.0, "max_force_deviation"_a = 0.0, py::keep_alive<1, 2>())
      .def("add", &Dynamics::add, "numbers"_a, "positions"_a, "cell"_a, "pbc"_a, py::kw_only(), "masses"_a, "momenta"_a,
           "fixed"_a = py::none(), "thermal_energy"_a = 0.0, "pressure"_a = 0.0, "step"_a = 0, "state"_a = py::none(),
           "free_directions"_a = py::none(), "bonds"_a = py::none(), "springs"_a = py::none(),
           "fix_centre_of_mass"_a = false, "degrees_of_freedom"_a = 0, "strains"_a = py::none(),
           "supplied_energy"_a = 0.0, "stopped"_a = false)
      .def("run", &Dynamics::run, "until"_a)
      .def("frames", &Dynamics::frames);
}

}  // namespace freshet::binding
