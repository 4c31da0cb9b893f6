// One step of molecular dynamics for one replica.
//
// A replica is always at a complete step, and also holds the next one up to its force call. So a step that fails
// loses nothing, and the same operation serves for every step.
#pragma once

#include "math/barostat.hpp"
#include "math/holonomic.hpp"
#include "math/thermostat.hpp"

namespace freshet {

// No step that moves an atom by this many Angstrom, or strains the cell by this share, follows the forces.
constexpr double kMaxDrift = 1.0, kMaxStrain = 0.2;

// Adds an atom's springs to its force, and its share of their dE/dstrain to `virial`.
template <class Team>
FRESHET_INLINE void add_springs(const Mover<Team>& mover, Particle& particle, double (&virial)[9]) {
  for (int i = 0; i < particle.springs.count; ++i) {
    const Spring& spring = mover.motion.springs[particle.springs.first + i];
    const SpringPull pull(spring, mover.next_positions, mover.replica.cell, mover.setup.lattice);
    add_scaled(particle.force, 1, pull.force);
    for (int a = 0; a < 3; ++a) add_scaled(virial + 3 * a, (spring.second < 0 ? -1 : -0.5) * pull.arm[a], pull.force);
  }
}

template <class Team>
FRESHET_INLINE void complete_step(const Mover<Team>& mover, int index, const NextForces& next) {
  const Integrator& integrator = mover.motion.integrator;
  const Setup& setup = mover.setup;
  Replica& replica = mover.replica;
  replica.cell = replica.next_cell;
  for (int v = 0; v < 6; ++v) {
    replica.virial[v] = 0;
    for (int copy = 0; copy < next.virial_copies; ++copy) {
      replica.virial[v] += next.virials[(Offset(index) * next.virial_copies + copy) * 6 + v];
    }
  }
  double spring_virial[9] = {}, centre[3] = {}, most_variance = 0;
  mover.for_own_atoms([&](Particle& particle, int atom) {
    particle.energy = next.energies[particle.slot];
    if (next.variances) most_variance = fmax(most_variance, particle.force_variance = next.variances[particle.slot]);
    for (int a = 0; a < 3; ++a) {
      particle.position[a] = mover.next_position(atom)[a];
      particle.force[a] = next.forces[3 * Offset(particle.slot) + a];
    }
    add_springs(mover, particle, spring_virial);
    // The momenta that a replica comes with stay as they are to the last bit, as a resumed run needs.
    if (replica.evaluated) {
      add_scaled(particle.next_momentum, integrator.timestep / 2, particle.force);
      particle.keep_free_part(particle.next_momentum);
    }
    for (int a = 0; a < 3; ++a) particle.momentum[a] = particle.next_momentum[a];
    add_scaled(centre, 1, particle.next_momentum);
  });
  if (replica.evaluated && (mover.has_bonds() || setup.pins_centre)) {
    hold_momenta(mover, mover.has_bonds(), setup.pins_centre, centre);
    mover.for_own_atoms([&](Particle& particle, int atom) {
      stop_centre(mover, Holding::momenta, atom, centre);
      for (int a = 0; a < 3; ++a) particle.momentum[a] = particle.next_momentum[a];
    });
  }
  replica.supplied = replica.next_supplied;
  if (integrator.cell_mobility > 0) {
    replica.scaling_virial = scaling_virial(mover, spring_virial);
    // The barostat's work, by the trapezoidal rule. begin_step() has added the other half.
    replica.supplied += contraction(replica.scaling_virial, replica.next_strain) / 2;
  }
  if (integrator.most_deviation > 0)
    replica.uncertain = sqrt(mover.team.most(most_variance)) > integrator.most_deviation;
  replica.step += replica.evaluated;
  replica.evaluated = true;
}

// Sets the next cell, and returns the deformation less one.
template <class Team>
FRESHET_INLINE Cell deform_cell(const Mover<Team>& mover, double thermal_energy) {
  Replica& replica = mover.replica;
  const Cell strain = replica.next_strain = draw_strain(mover, thermal_energy);
  replica.too_fast = !(fabs(trace(strain)) < kMaxStrain && squared_norm(strain) < kMaxStrain * kMaxStrain);
  replica.next_supplied += contraction(replica.scaling_virial, strain) / 2;
  const Cell stretch = exponential_minus_one(strain);
  for (int k = 0; k < 3; ++k) {
    if (mover.setup.periodic[k]) add_product(replica.next_cell.row[k], 1, replica.cell.row[k], stretch);
  }
  return stretch;
}

// Rescaling, kick, drift, friction and noise, drift: BAOAB up to its last kick. With no friction it is velocity Verlet.
template <class Team>
FRESHET_INLINE void begin_step(const Mover<Team>& mover) {
  const Integrator& integrator = mover.motion.integrator;
  const Setup& setup = mover.setup;
  Replica& replica = mover.replica;
  const double half_step = integrator.timestep / 2, damping = integrator.damping;
  const double thermal_energy = mover.ramp_value(setup.thermal_energies);
  const bool has_bonds = mover.has_bonds(), has_friction = damping != 1;

  replica.next_supplied = replica.supplied;
  const double factor = rescaling_factor(mover, thermal_energy);
  double centre[3] = {};
  mover.for_own_atoms([&](Particle& particle, int) {
    for (int a = 0; a < 3; ++a)
      particle.next_momentum[a] = factor * particle.momentum[a] + half_step * particle.force[a];
    particle.keep_free_part(particle.next_momentum);
    add_scaled(centre, 1, particle.next_momentum);
  });
  // Holding the positions removes the momenta along the bonds as well, but friction's heat must not count those.
  hold_momenta(mover, has_bonds && has_friction, setup.holds_centre, centre);
  // Springs have read other workers' next positions, which are now overwritten.
  if (mover.motion.springs.size > 0) mover.team.wait();

  double heat[1] = {}, noisy_centre[3] = {};
  mover.for_own_atoms([&](Particle& particle, int atom) {
    stop_centre(mover, Holding::momenta, atom, centre);
    double* momentum = particle.next_momentum;
    for (int a = 0; a < 3; ++a) mover.next_position(atom)[a] = half_step / particle.mass * momentum[a];
    if (!has_friction) return;
    heat[0] -= dot(momentum, momentum) / (2 * particle.mass);
    const double spread = sqrt((1 - damping * damping) * particle.mass * thermal_energy);
    const Normals noise = mover.noise(atom + 1);
    for (int a = 0; a < 3; ++a) momentum[a] = damping * momentum[a] + spread * noise.of[a];
    particle.keep_free_part(momentum);
    add_scaled(noisy_centre, 1, momentum);
  });
  if (has_friction) hold_momenta(mover, has_bonds, setup.holds_centre, noisy_centre);

  Cell stretch{};
  double pivot[3] = {};
  if (integrator.cell_mobility > 0) {
    stretch = deform_cell(mover, thermal_energy);
    find_pivot(mover, pivot);
  }
  bool too_fast = false;
  mover.for_own_atoms([&](Particle& particle, int atom) {
    stop_centre(mover, Holding::momenta, atom, noisy_centre);
    if (has_friction) heat[0] += dot(particle.next_momentum, particle.next_momentum) / (2 * particle.mass);
    double shift[3], lever[3];
    for (int a = 0; a < 3; ++a) {
      shift[a] = mover.next_position(atom)[a] + half_step / particle.mass * particle.next_momentum[a];
      lever[a] = particle.position[a] - pivot[a] - (has_bonds ? particle.arm[a] : 0);
    }
    too_fast |= !(dot(shift, shift) < kMaxDrift * kMaxDrift);
    add_product(shift, 1, lever, stretch);
    for (int a = 0; a < 3; ++a) mover.next_position(atom)[a] = particle.position[a] + shift[a];
  });
  if (has_friction) mover.team.sum(heat);
  replica.next_supplied += heat[0];
  replica.too_fast |= mover.team.any(too_fast);
  if (has_bonds && !replica.too_fast) hold_bonds(mover, Holding::positions);
}

// Completes the next step unless the replica has reached `until`, and begins the one after.
template <class Team>
FRESHET_INLINE void take_step(const Team& team, const Motion& motion, int index, const NextForces& next, Offset until,
                              Replica& replica) {
  if (replica.evaluated && replica.step >= until) return;
  const Mover<Team> mover(team, motion, index, replica);
  bool unusable = !next.usable;
  mover.for_own_atoms([&](const Particle& particle, int) {
    const double* force = next.forces + 3 * Offset(particle.slot);
    if (!(fabs(next.energies[particle.slot] + force[0] + force[1] + force[2]) < 1e300)) unusable = true;
  });
  replica.failed = team.any(unusable);
  if (replica.failed) return;
  complete_step(mover, index, next);
  begin_step(mover);
}

}  // namespace freshet
