#include "simulation/dynamics.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace freshet {
namespace {

struct OneWorker {
  int rank() const { return 0; }
  int size() const { return 1; }
  double most(double value) const { return value; }
  void sum(double*) const {}
};

bool is_finite_and_not_negative(double value) { return value >= 0 && std::isfinite(value); }

void check(const freshet_replica& replica, bool has_barostat) {
  const freshet_structure& structure = replica.structure;
  if (!is_finite_and_not_negative(replica.thermal_energy) || !std::isfinite(replica.pressure) || replica.step < 0) {
    fail(FRESHET_BAD_ARGUMENT, "A replica needs a finite pressure, and no negative temperature or step.");
  }
  for (int64_t i = 0; i < structure.atoms; ++i) {
    const double* momentum = replica.momenta + 3 * i;
    if (!(replica.masses[i] > 0) || !std::isfinite(replica.masses[i] + dot(momentum, momentum))) {
      fail(FRESHET_BAD_STRUCTURE, "Atom ", i, " needs a positive mass and a finite momentum. Check the input.");
    }
  }
  if (!has_barostat) return;
  if (std::count(structure.periodic, structure.periodic + 3, 0) > 0 || structure.atoms == 0) {
    fail(FRESHET_BAD_STRUCTURE,
         "A barostat needs atoms in a cell that is periodic in all three directions. Keep the volume fixed instead.");
  }
  if (replica.fixed && std::any_of(replica.fixed, replica.fixed + 3 * structure.atoms, [](uint8_t x) { return x; })) {
    fail(FRESHET_BAD_STRUCTURE, "A barostat would move the fixed atoms. Free them, or keep the volume fixed.");
  }
}

// Along such an axis, the fixed atoms take up momentum and keep the rest in place.
bool is_anchored(const freshet_replica& replica, int axis) {
  for (int64_t i = 0; replica.fixed && i < replica.structure.atoms; ++i) {
    if (replica.fixed[3 * i + axis]) return true;
  }
  return false;
}

// Waiting for the device after every step slows a small system down. But a step that is queued past the list's life
// costs a whole force call, so this leaves room for atoms to speed up. An interrupt waits for all of the steps.
int steps_at_once(const std::vector<Replica>& replicas, int64_t until) {
  constexpr double kMostSteps = 32, kMostAtomSteps = 8192, kMargin = 0.8;
  double steps = std::min(kMostSteps, kMostAtomSteps / (replicas.back().first + replicas.back().count));
  for (const Replica& replica : replicas) {
    if (replica.step < until)
      steps = std::fmin(std::min(steps, double(until - replica.step)), 1 + kMargin * replica.spare_steps);
  }
  return int(std::max(1.0, steps));
}

}  // namespace

Dynamics::Dynamics(Engine& engine, const freshet_dynamics_options& options)
    : engine_(engine),
      integrator_{options.timestep, std::exp(-options.friction * options.timestep), options.cell_mobility,
                  options.seed},
      holds_centre_of_mass_(!options.free_centre_of_mass) {
  const auto values = {options.timestep, options.friction, options.cell_mobility};
  if (options.timestep == 0 || !std::all_of(values.begin(), values.end(), is_finite_and_not_negative)) {
    fail(FRESHET_BAD_ARGUMENT, "Dynamics needs a positive time step, and no negative friction or cell mobility.");
  }
}

void Dynamics::add(const freshet_replica& given) {
  const freshet_structure& structure = given.structure;
  check_size(structure.atoms);
  check_size(structure.atoms + int64_t(numbers_.size()));
  check(given, integrator_.cell_mobility > 0);
  device_ = nullptr;
  boxes_.push_back(Box::of(structure));
  Replica& replica = replicas_.emplace_back();
  replica.cell = replica.next_cell = boxes_.back().cell;
  replica.thermal_energy = given.thermal_energy;
  replica.pressure = given.pressure;
  replica.step = given.step;
  replica.first = int(particles_.size());
  replica.count = int(structure.atoms);
  const double mass = std::accumulate(given.masses, given.masses + structure.atoms, 0.0);
  for (int a = 0; a < 3; ++a) {
    replica.inverse_mass[a] = holds_centre_of_mass_ && mass > 0 && !is_anchored(given, a) ? 1 / mass : 0;
  }
  numbers_.insert(numbers_.end(), structure.numbers, structure.numbers + structure.atoms);
  next_positions_.insert(next_positions_.end(), structure.positions, structure.positions + 3 * structure.atoms);
  for (int64_t i = 0; i < structure.atoms; ++i) {
    Particle& particle = particles_.emplace_back();
    particle.mass = given.masses[i];
    std::copy_n(given.momenta + 3 * i, 3, particle.next_momentum);
    if (given.fixed) std::copy_n(given.fixed + 3 * i, 3, particle.fixed);
  }
}

void Dynamics::run(int64_t until, const Interrupt& interrupt) {
  Evaluator& evaluator = engine_.for_structures();
  if (uses_ != evaluator.uses() || evaluator.backend().tables_are_due()) device_ = nullptr;
  while (must_step(until)) {
    if (device_) {
      run_on_device(until, interrupt);
      continue;
    }
    interrupt.poll();
    step_on_host(evaluator, until, interrupt);
    Resident* device = evaluator.lend_device();
    if (!device) continue;
    device->load(motion());
    device_ = device;
    uses_ = evaluator.uses();
    list_is_due_ = true;
  }
}

bool Dynamics::must_step(int64_t until) const {
  bool must = false;
  for (size_t r = 0; r < replicas_.size(); ++r) {
    if (replicas_[r].evaluated && replicas_[r].step >= until) continue;
    must = true;
    if (!replicas_[r].too_fast) continue;
    fail_replica(int(r), text("An atom would move by more than ", kMaxDrift, " A",
                              integrator_.cell_mobility > 0
                                  ? text(", or the volume change by more than ", 100 * kMaxDilation, "%,")
                                  : "",
                              " in one step. Relax the structure first, or take shorter steps."));
  }
  return must;
}

void Dynamics::take_next_cells() {
  for (size_t r = 0; r < replicas_.size(); ++r) boxes_[r].cell = replicas_[r].next_cell;
}

void Dynamics::step_on_host(Evaluator& evaluator, int64_t until, const Interrupt& interrupt) {
  take_next_cells();
  evaluator.set_atoms(numbers_.data(), numbers_.size());
  try {
    evaluator.evaluate({next_positions_.data(), boxes_.data(), int(boxes_.size())}, {interrupt, nullptr, nullptr},
                       false);
  } catch (const BadStructure& error) {
    fail_replica(error.index, error.what());
  }
  for (size_t slot = 0; slot < particles_.size(); ++slot) particles_[evaluator.order()[slot]].slot = int(slot);
  const Output& output = evaluator.output();
  const NextForces next{output.energies.data(), output.forces.data(), output.total_virials.data(), 1, true};
  for (size_t r = 0; r < replicas_.size(); ++r) {
    take_step(OneWorker(), motion(), int(r), next, until, replicas_[r]);
    if (replicas_[r].failed) fail_replica(int(r), "The forces are too large to follow. Relax the structure first.");
  }
}

// A step that fails here is left to the host, which finds the cause and words it.
void Dynamics::run_on_device(int64_t until, const Interrupt& interrupt) {
  Resident& device = *std::exchange(device_, nullptr);
  const auto any = [&](bool Replica::* flag) {
    return std::any_of(replicas_.begin(), replicas_.end(), [&](const Replica& replica) { return replica.*flag; });
  };
  try {
    do {
      interrupt.poll();
      if (list_is_due_) {
        take_next_cells();
        make_grids(boxes_.data(), int(boxes_.size()), engine_.for_structures().model().cutoff, grids_);
        device.relist(grids_);
      }
      device.step(motion(), until, list_is_due_ ? 1 : steps_at_once(replicas_, until), interrupt);
      list_is_due_ = any(&Replica::list_expired);
    } while (!any(&Replica::failed) && must_step(until));
    if (!any(&Replica::failed)) device_ = &device;
  } catch (const Error& error) {
    if (error.status != FRESHET_BAD_STRUCTURE) {
      device.store(motion());
      throw;
    }
  } catch (const Crowding&) {
  } catch (const Shortage&) {
  } catch (const std::bad_alloc&) {
  }
  device.store(motion());
}

void Dynamics::fail_replica(int index, const std::string& reason) const {
  const Replica& replica = replicas_[index];
  fail_structure(index, replicas_.size() > 1 ? text("Replica ", index, ": ") : "",
                 replica.evaluated ? text("The run broke down in step ", replica.step + 1, ". ") : "", reason);
}

void Dynamics::read(int64_t index, freshet_frame& frame) {
  if (index < 0 || index >= int64_t(replicas_.size()) || !replicas_[index].evaluated) {
    fail(FRESHET_BAD_ARGUMENT, "Replica ", index,
         " does not exist, or has not been evaluated. Run the dynamics first.");
  }
  const Replica& replica = replicas_[index];
  freshet_results& results = frame.results;
  frame.step = replica.step;
  std::memcpy(frame.cell, &replica.cell, sizeof frame.cell);
  std::copy_n(replica.virial, 6, results.virial);
  double interaction = 0;
  long double offsets = 0;
  for (size_t i = 0; i < size_t(replica.count); ++i) {
    const Particle& particle = particles_[replica.first + i];
    const double offset = engine_.for_structures().energy_offset(numbers_[replica.first + i]);
    interaction += particle.energy;
    offsets += offset;
    if (frame.positions) std::copy_n(particle.position, 3, frame.positions + 3 * i);
    if (frame.momenta) std::copy_n(particle.momentum, 3, frame.momenta + 3 * i);
    if (results.forces) std::copy_n(particle.force, 3, results.forces + 3 * i);
    if (results.energies) results.energies[i] = particle.energy + offset;
  }
  results.energy = interaction + double(offsets);
}

}  // namespace freshet
