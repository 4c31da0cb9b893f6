// One step of molecular dynamics for one replica. A team of workers shares it: one CPU thread, or a GPU's block.
//
// A replica is always at a complete step, and also holds the next one up to its force call. So a step that fails
// loses nothing, and the same operation serves for every step.
#pragma once

#include "math/cell.hpp"
#include "math/random.hpp"

namespace freshet {

// No step that moves an atom by this many Angstrom, or changes the volume by this share, follows the forces.
constexpr double kMaxDrift = 1.0, kMaxDilation = 0.2;

struct Integrator {
  double timestep;
  double damping;        // the share of a momentum that friction leaves after a step
  double cell_mobility;  // the compressibility over the barostat's time
  Word seed;
};

struct Particle {
  double position[3], momentum[3], force[3], energy;
  double next_momentum[3];
  double mass;
  int slot;  // its index in the back end
  bool fixed[3];
};

struct Replica {
  Cell cell, next_cell;
  double virial[6];
  double thermal_energy, pressure;
  double inverse_mass[3];  // of all atoms together, along the axes on which their centre of mass is held; else 0
  Offset step;
  int first, count;  // its particles
  bool evaluated;    // until then, the "next" state is the present one
  bool failed;       // the latest forces could not be used
  bool too_fast;     // the next step is too long
  bool list_expired;
  // Only on a device.
  Offset rounds;       // the calls of take_step(), which are as many for every replica
  double spare_steps;  // about how many the list will last after the next

  FRESHET_INLINE bool needs_host() const { return failed || too_fast || list_expired; }
};

struct Motion {
  Integrator integrator;
  Replica* replicas;
  Particle* particles;
  double* next_positions;  // [particles][3]
};

// At the next positions. Atoms go by slot, and each replica's virial is the sum of several copies.
struct NextForces {
  const double *energies, *forces, *virials;
  int virial_copies;
  bool usable;
};

template <class Team>
FRESHET_INLINE void complete_step(const Team& team, const Motion& motion, int index, const NextForces& next,
                                  Replica& replica) {
  const double kick = replica.evaluated ? motion.integrator.timestep / 2 : 0;
  for (int i = replica.first + team.rank(); i < replica.first + replica.count; i += team.size()) {
    Particle& particle = motion.particles[i];
    particle.energy = next.energies[particle.slot];
    for (int a = 0; a < 3; ++a) {
      particle.position[a] = motion.next_positions[3 * Offset(i) + a];
      particle.force[a] = next.forces[3 * Offset(particle.slot) + a];
      particle.momentum[a] = particle.fixed[a] ? 0 : particle.next_momentum[a] + kick * particle.force[a];
    }
  }
  for (int v = 0; v < 6; ++v) {
    replica.virial[v] = 0;
    for (int copy = 0; copy < next.virial_copies; ++copy) {
      replica.virial[v] += next.virials[(Offset(index) * next.virial_copies + copy) * 6 + v];
    }
  }
  replica.cell = replica.next_cell;
  replica.step += replica.evaluated;
  replica.evaluated = true;
}

// The change of log(volume) by stochastic cell rescaling (Bernetti and Bussi, J. Chem. Phys. 153, 114107), in the form
// that takes the ideal gas's pressure from the thermostat and leaves the momenta alone. A centre of mass that is held
// has no part in that pressure, which is then that of one atom fewer.
FRESHET_INLINE double dilation(const Integrator& integrator, int index, const Replica& replica) {
  if (integrator.cell_mobility == 0) return 0;
  const double size = volume(replica.cell), rate = integrator.cell_mobility * integrator.timestep;
  const double trace = replica.virial[0] + replica.virial[1] + replica.virial[2];
  const int moving = replica.count - (replica.inverse_mass[0] > 0);
  const double pressure = (moving * replica.thermal_energy - trace / 3) / size;
  const Normals noise(integrator.seed, index, replica.step, 0);
  return rate * (pressure - replica.pressure) + sqrt(2 * rate * replica.thermal_energy / size) * noise.of[0];
}

// Takes the motion of the centre of mass out of the next step. Each atom gives up momentum in proportion to its mass,
// which leaves the other degrees of freedom at the thermostat's temperature. `sums` has this worker's share of the
// total momentum before the thermostat, and then after it.
template <class Team>
FRESHET_INLINE void hold_centre_of_mass(const Team& team, const Motion& motion, const Replica& replica,
                                        double (&sums)[6]) {
  team.sum(sums);
  double velocity[3], shift[3];
  for (int a = 0; a < 3; ++a) {
    velocity[a] = sums[3 + a] * replica.inverse_mass[a];
    shift[a] = motion.integrator.timestep / 2 * (sums[a] * replica.inverse_mass[a] + velocity[a]);
  }
  for (int i = replica.first + team.rank(); i < replica.first + replica.count; i += team.size()) {
    Particle& particle = motion.particles[i];
    for (int a = 0; a < 3; ++a) {
      particle.next_momentum[a] -= particle.mass * velocity[a];
      motion.next_positions[3 * Offset(i) + a] -= shift[a];
    }
  }
}

// Kick, drift, friction and noise, drift: BAOAB up to its last kick. With no friction it is velocity Verlet.
template <class Team>
FRESHET_INLINE void begin_step(const Team& team, const Motion& motion, int index, Replica& replica) {
  const Integrator& integrator = motion.integrator;
  const double half_step = integrator.timestep / 2, damping = integrator.damping;
  const double growth = dilation(integrator, index, replica), scale = exp(growth / 3);
  double too_fast = !(fabs(growth) < kMaxDilation), sums[6] = {};
  for (int atom = team.rank(); atom < replica.count; atom += team.size()) {
    Particle& particle = motion.particles[replica.first + atom];
    double noise[3] = {}, drift[3];
    if (damping != 1) {
      const double spread = sqrt((1 - damping * damping) * particle.mass * replica.thermal_energy);
      add_scaled(noise, spread, Normals(integrator.seed, index, replica.step, atom + 1).of);
    }
    for (int a = 0; a < 3; ++a) {
      const double kicked = particle.fixed[a] ? 0 : particle.momentum[a] + half_step * particle.force[a];
      particle.next_momentum[a] = particle.fixed[a] ? 0 : damping * kicked + noise[a];
      drift[a] = half_step * (kicked + particle.next_momentum[a]) / particle.mass;
      motion.next_positions[3 * Offset(replica.first + atom) + a] = scale * particle.position[a] + drift[a];
      sums[a] += kicked;
      sums[3 + a] += particle.next_momentum[a];
    }
    if (!(dot(drift, drift) < kMaxDrift * kMaxDrift)) too_fast = 1;
  }
  // With no thermostat the total momentum is conserved, and it may be meant, as for a projectile.
  if (damping != 1 && dot(replica.inverse_mass, replica.inverse_mass) > 0) {
    hold_centre_of_mass(team, motion, replica, sums);
  }
  replica.next_cell = scaled(scale, replica.cell);
  replica.too_fast = team.most(too_fast) > 0;
}

// Completes the next step unless the replica has reached `until`, and begins the one after. Each worker has its own
// copy of `replica`, and all end with the same.
template <class Team>
FRESHET_INLINE void take_step(const Team& team, const Motion& motion, int index, const NextForces& next, Offset until,
                              Replica& replica) {
  double unusable = !next.usable;
  for (int i = replica.first + team.rank(); i < replica.first + replica.count; i += team.size()) {
    const Offset slot = motion.particles[i].slot;
    const double* force = next.forces + 3 * slot;
    if (!(fabs(next.energies[slot] + force[0] + force[1] + force[2]) < 1e300)) unusable = 1;
  }
  replica.failed = team.most(unusable) > 0;
  if (replica.failed || (replica.evaluated && replica.step >= until)) return;
  complete_step(team, motion, index, next, replica);
  begin_step(team, motion, index, replica);
}

}  // namespace freshet
