#include "simulation/dynamics.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <utility>

#include "math/motion.hpp"
#include "simulation/springs.hpp"

namespace freshet {
namespace {

struct OneWorker {
  static constexpr bool kMayHaveBonds = true;
  int rank() const { return 0; }
  int size() const { return 1; }
  void wait() const {}
  bool any(bool value) const { return value; }
  double most(double value) const { return value; }
  void sum(double*) const {}
};

bool is_finite_and_not_negative(double value) { return value >= 0 && std::isfinite(value); }

template <class Vector>
auto table_of(Vector& entries) {
  return Table<std::remove_reference_t<decltype(entries[0])>>{entries.data(), Offset(entries.size())};
}

template <class T>
std::vector<T> cut_out(std::vector<T>& entries, size_t first, size_t count) {
  std::vector<T> part(entries.begin() + first, entries.begin() + first + count);
  entries.erase(entries.begin() + first, entries.begin() + first + count);
  return part;
}

// Waiting for the device after every step slows a small system down. But a step that is queued past the list's life
// costs a whole force call, so this leaves room for atoms to speed up. An interrupt waits for all of the steps.
int steps_at_once(const std::vector<Replica>& replicas, size_t atoms, int64_t until) {
  constexpr double kMostSteps = 32, kMostAtomSteps = 8192, kMargin = 0.8;
  double steps = std::min(kMostSteps, kMostAtomSteps / double(atoms));
  for (const Replica& replica : replicas) {
    if (replica.step < until)
      steps = std::fmin(std::min(steps, double(until - replica.step)), 1 + kMargin * replica.spare_steps);
  }
  return int(std::max(1.0, steps));
}

// The leader's output has become the mean, so its own excess is minus the sum of the others'.
void find_variances(Evaluator& leader, std::vector<double>& variances) {
  const std::vector<double>& mean = leader.output().forces;
  variances.assign(mean.size() / 3, 0);
  for (size_t i = 0; i < mean.size(); ++i) {
    double sum = 0, squares = 0;
    for (const Evaluator& member : leader.members()) {
      const double excess = member.output().forces[i] - mean[i];
      sum += excess;
      squares += excess * excess;
    }
    variances[i / 3] += (squares + sum * sum) / double(leader.members().size() + 1);
  }
}

// Takes the springs out of `forces`, if that is not null, and returns their energy.
double remove_springs(const MotionTables& tables, const Setup& setup, const Cell& cell, const Particle* particles,
                      double* forces) {
  if (tables.springs.empty()) return 0;
  std::vector<double> positions;
  std::vector<Spring> springs;
  for (int atom = 0; atom < setup.particles.count; ++atom) {
    const Particle& particle = particles[atom];
    positions.insert(positions.end(), particle.position, particle.position + 3);
    std::copy_if(tables.springs.begin() + particle.springs.first,
                 tables.springs.begin() + particle.springs.first + particle.springs.count, std::back_inserter(springs),
                 [](const Spring& spring) { return spring.second < spring.first; });
  }
  return add_spring_forces(springs, positions.data(), cell, setup.lattice, forces, -1).energy;
}

// The sum of m v v over the free atoms and the molecules' centres of mass.
Cell kinetic_virial(const MotionTables& tables, const Setup& setup, const Particle* particles) {
  Cell sum{};
  const auto add = [&](double sign, const double* momentum, double mass) {
    for (int a = 0; a < 3; ++a) add_scaled(sum.row[a], sign * momentum[a] / mass, momentum);
  };
  for (int atom = 0; atom < setup.particles.count; ++atom) add(1, particles[atom].momentum, particles[atom].mass);
  for (int m = 0; m < setup.molecules.count; ++m) {
    const Slice members = tables.molecules[setup.molecules.first + m].members;
    double momentum[3] = {}, mass = 0;
    for (int i = 0; i < members.count; ++i) {
      const Particle& particle = particles[tables.members[members.first + i].atom];
      add(-1, particle.momentum, particle.mass);
      add_scaled(momentum, 1, particle.momentum);
      mass += particle.mass;
    }
    add(1, momentum, mass);
  }
  return sum;
}

}  // namespace

Dynamics::Dynamics(Engine& engine, const freshet_dynamics_options& options)
    : engine_(engine),
      integrator_{options.timestep,
                  std::exp(-options.friction * options.timestep),
                  std::exp(-options.rescaling_rate * options.timestep),
                  options.cell_mobility,
                  options.max_force_deviation,
                  options.seed},
      free_centre_of_mass_(options.free_centre_of_mass) {
  const auto values = {options.timestep, options.friction, options.rescaling_rate, options.cell_mobility,
                       options.max_force_deviation};
  if (options.timestep == 0 || !std::all_of(values.begin(), values.end(), is_finite_and_not_negative)) {
    fail(FRESHET_BAD_ARGUMENT, "Dynamics needs a positive time step, and no negative rate, mobility or deviation.");
  }
  if (options.max_force_deviation > 0 && !engine.for_structures().is_mean()) {
    fail(FRESHET_BAD_ARGUMENT, "A bound on the force deviation needs a committee. Give two or more models.");
  }
}

void Dynamics::add(const freshet_replica& given) {
  const freshet_structure& structure = given.structure;
  check_size(structure.atoms);
  check_size(structure.atoms + int64_t(numbers_.size()));
  std::vector<Particle> particles;
  Setup setup = tables_.add(given, integrator_, free_centre_of_mass_, particles);
  setup.stream = int(came_stopped_.size());
  setup.particles = {int(particles_.size()), int(structure.atoms)};
  device_ = nullptr;
  setups_.push_back(setup);
  came_stopped_.push_back(given.stopped);
  boxes_.push_back(Box::of(structure));
  Replica& replica = replicas_.emplace_back();
  replica.cell = replica.next_cell = boxes_.back().cell;
  replica.supplied = replica.next_supplied = given.supplied_energy;
  replica.step = given.step;
  numbers_.insert(numbers_.end(), structure.numbers, structure.numbers + structure.atoms);
  next_positions_.insert(next_positions_.end(), structure.positions, structure.positions + 3 * structure.atoms);
  particles_.insert(particles_.end(), particles.begin(), particles.end());
}

Motion Dynamics::motion() {
  const MotionTables& tables = tables_;
  return {integrator_,
          table_of(replicas_),
          table_of(particles_),
          table_of(next_positions_),
          table_of(std::as_const(setups_)),
          table_of(tables.springs),
          table_of(tables.bonds),
          table_of(tables.colours),
          table_of(tables.molecules),
          table_of(tables.members),
          table_of(tables.ramp_points)};
}

void Dynamics::run(int64_t until, const Interrupt& interrupt) {
  Evaluator& evaluator = engine_.for_structures();
  const auto wants_tables = [](const Evaluator& model) { return model.backend().tables_are_due(); };
  if (uses_ != evaluator.uses() || wants_tables(evaluator) ||
      std::any_of(evaluator.members().begin(), evaluator.members().end(), wants_tables)) {
    device_ = nullptr;
  }
  while (must_step(until)) {
    if (device_) {
      run_on_device(until, interrupt);
      continue;
    }
    interrupt.poll();
    step_on_host(evaluator, until, interrupt);
    move_to_device(evaluator);
  }
}

// First stops the replicas that can't go on.
bool Dynamics::must_step(int64_t until) {
  for (size_t r = replicas_.size(); r-- > 0;) {
    if (replicas_[r].uncertain || (replicas_[r].evaluated && came_stopped_[setups_[r].stream])) stop(r, "");
  }
  bool must = false;
  for (size_t r = 0; r < replicas_.size(); ++r) {
    if (replicas_[r].evaluated && replicas_[r].step >= until) continue;
    must = true;
    if (replicas_[r].too_fast) {
      const std::string cell = text(", or the cell change by more than ", 100 * kMaxStrain, "%,");
      break_down(r, text("An atom would move by more than ", kMaxDrift, " A", integrator_.cell_mobility > 0 ? cell : "",
                         " in one step. Relax the structure first, or take shorter steps."));
    }
    if (replicas_[r].bonds_unmet) {
      break_down(r,
                 "The fixed bonds can't keep their lengths. Relax the structure first, take shorter steps, or free "
                 "bonds that work against each other.");
    }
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
    break_down(error.index, error.what());
  }
  for (size_t slot = 0; slot < particles_.size(); ++slot) particles_[evaluator.order()[slot]].slot = int(slot);
  if (evaluator.is_mean()) find_variances(evaluator, variances_);
  const Output& output = evaluator.output();
  const NextForces next{output.energies.data(),
                        output.forces.data(),
                        output.total_virials.data(),
                        evaluator.is_mean() ? variances_.data() : nullptr,
                        1,
                        true};
  const Motion all = motion();
  for (size_t r = 0; r < replicas_.size(); ++r) take_step(OneWorker(), all, int(r), next, until, replicas_[r]);
  for (size_t r = 0; r < replicas_.size(); ++r) {
    if (replicas_[r].failed) break_down(r, "The forces are too large to follow. Relax the structure first.");
  }
}

void Dynamics::move_to_device(Evaluator& evaluator) {
  Resident* device = evaluator.lend_device();
  if (!device) return;
  std::vector<Resident*> committee;
  for (Evaluator& member : evaluator.members()) committee.push_back(member.lend_device());
  device->load(motion(), committee);
  device_ = device;
  uses_ = evaluator.uses();
  list_is_due_ = true;
}

// A step that fails here is left to the host, which finds the cause and words it.
void Dynamics::run_on_device(int64_t until, const Interrupt& interrupt) {
  Resident& device = *std::exchange(device_, nullptr);
  const auto any = [&](auto test) { return std::any_of(replicas_.begin(), replicas_.end(), std::mem_fn(test)); };
  const auto is_behind = [&](const Replica& replica) { return replica.step < until; };
  try {
    do {
      interrupt.poll();
      if (list_is_due_) {
        take_next_cells();
        make_grids(boxes_.data(), int(boxes_.size()), engine_.for_structures().model().cutoff, grids_);
        device.relist(grids_);
      }
      device.step(motion(), until, list_is_due_ ? 1 : steps_at_once(replicas_, particles_.size(), until), interrupt);
      list_is_due_ = any(&Replica::list_expired);
    } while (!any(&Replica::cannot_go_on) && std::any_of(replicas_.begin(), replicas_.end(), is_behind));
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

void Dynamics::stop(size_t place, std::string error) {
  const Setup setup = setups_[place];
  const size_t first = setup.particles.first, count = setup.particles.count;
  stopped_[setup.stream] = {setup, replicas_[place], cut_out(particles_, first, count), cut_out(numbers_, first, count),
                            std::move(error)};
  cut_out(next_positions_, 3 * first, 3 * count);
  cut_out(setups_, place, 1);
  cut_out(replicas_, place, 1);
  cut_out(boxes_, place, 1);
  for (size_t r = place; r < setups_.size(); ++r) setups_[r].particles.first -= int(count);
  device_ = nullptr;
}

// A replica that fails in its first evaluation has no frame to stop at. It is bad input, and stays.
void Dynamics::break_down(size_t place, const std::string& reason) {
  const Replica replica = replicas_[place];
  const int index = setups_[place].stream;
  const std::string error =
      replica.evaluated ? text("The run broke down in step ", replica.step + 1, ". ", reason) : reason;
  if (replica.evaluated) stop(place, error);
  fail_structure(index, came_stopped_.size() > 1 ? text("Replica ", index, ": ") : "", error);
}

void Dynamics::read(int64_t index, freshet_frame& frame) {
  const auto is_earlier = [](const Setup& setup, int64_t stream) { return setup.stream < stream; };
  const size_t place = std::lower_bound(setups_.begin(), setups_.end(), index, is_earlier) - setups_.begin();
  const Stopped* stopped = stopped_.count(index) ? &stopped_.at(index) : nullptr;
  if (!stopped && (index < 0 || place == setups_.size() || !replicas_[place].evaluated)) {
    fail(FRESHET_BAD_ARGUMENT, "Replica ", index,
         " does not exist, or has not been evaluated. Run the dynamics first.");
  }
  const Setup& setup = stopped ? stopped->setup : setups_[place];
  const Replica& replica = stopped ? stopped->replica : replicas_[place];
  const Particle* particles = stopped ? stopped->particles.data() : particles_.data() + setup.particles.first;
  const int32_t* numbers = stopped ? stopped->numbers.data() : numbers_.data() + setup.particles.first;

  freshet_results& results = frame.results;
  frame.step = replica.step;
  frame.stopped = stopped != nullptr;
  frame.error = stopped && !stopped->error.empty() ? stopped->error.c_str() : nullptr;
  frame.supplied_energy = replica.supplied;
  std::memcpy(frame.cell, &replica.cell, sizeof frame.cell);
  std::copy_n(replica.virial, 6, results.virial);
  double interaction = 0;
  long double offsets = 0;
  for (size_t i = 0; i < size_t(setup.particles.count); ++i) {
    const Particle& particle = particles[i];
    const double offset = engine_.for_structures().energy_offset(numbers[i]);
    interaction += particle.energy;
    offsets += offset;
    if (frame.positions) std::copy_n(particle.position, 3, frame.positions + 3 * i);
    if (frame.momenta) std::copy_n(particle.momentum, 3, frame.momenta + 3 * i);
    if (frame.force_deviations) frame.force_deviations[i] = std::sqrt(particle.force_variance);
    if (results.forces) std::copy_n(particle.force, 3, results.forces + 3 * i);
    if (results.energies) results.energies[i] = particle.energy + offset;
  }
  results.energy = interaction + double(offsets);
  frame.spring_energy = remove_springs(tables_, setup, replica.cell, particles, results.forces);
  Cell pressure{};
  if (integrator_.cell_mobility > 0) pressure = kinetic_virial(tables_, setup, particles);
  add_scaled(pressure, -1, replica.scaling_virial);
  std::memcpy(frame.pressure_times_volume, &pressure, sizeof pressure);
}

}  // namespace freshet
