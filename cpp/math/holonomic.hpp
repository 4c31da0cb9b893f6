// The constraints that join atoms: the centre of mass, alone and together with fixed bonds.
#pragma once

#include "math/bonds.hpp"

namespace freshet {

// Turns this worker's share of the total momentum into the velocity that stop_centre() takes.
template <class Team>
FRESHET_INLINE void find_centre_velocity(const Mover<Team>& mover, double (&vector)[3]) {
  mover.team.sum(vector);
  const double total[3] = {vector[0], vector[1], vector[2]};
  for (int a = 0; a < 3; ++a) vector[a] = dot(total, mover.setup.centre_response.row[a]);
}

// Each atom gives up momentum in proportion to its mass, which leaves the other degrees of freedom at their
// temperature.
template <class Team>
FRESHET_INLINE void stop_centre(const Mover<Team>& mover, Holding holding, int atom, const double* velocity) {
  Particle& particle = mover.particles[atom];
  double free[3] = {velocity[0], velocity[1], velocity[2]};
  particle.keep_free_part(free);
  add_scaled(particle.next_momentum, -particle.mass, free);
  if (holding == Holding::positions) add_scaled(mover.next_position(atom), -mover.motion.integrator.timestep, free);
}

// Where the bonds and a pinned centre of mass disturb each other, they are corrected in turn.
template <class Team>
FRESHET_INLINE void hold_bonds(const Mover<Team>& mover, Holding holding) {
  constexpr int kMostRounds = 2000;
  constexpr double kCentreTolerance = 1e-13;  // Angstrom in a step
  const Setup& setup = mover.setup;
  const Motion& motion = mover.motion;
  const BondSystem system{holding,
                          motion.integrator.timestep,
                          mover.replica.cell,
                          mover.replica.next_cell,
                          mover.particles,
                          mover.next_positions,
                          motion.bonds.data,
                          motion.molecules.data + setup.molecules.first,
                          motion.colours.data + setup.colours.first,
                          setup.molecules.count,
                          setup.colours.count};
  FRESHET_ROLLED
  for (int round = 0; round < kMostRounds && solve_bonds(mover.team, system); ++round) {
    if (!setup.centre_moves_bonds) return;
    double velocity[3] = {};
    mover.for_own_atoms([&](const Particle& particle, int) { add_scaled(velocity, 1, particle.next_momentum); });
    find_centre_velocity(mover, velocity);
    if (sqrt(dot(velocity, velocity)) * mover.motion.integrator.timestep < kCentreTolerance) return;
    mover.for_own_atoms([&](const Particle&, int atom) { stop_centre(mover, holding, atom, velocity); });
  }
  mover.replica.bonds_unmet = true;
}

// Holds the next momenta to the bonds, if `bonds`, and prepares to hold them to the centre of mass, if `centre`:
// `vector` comes as this worker's share of their sum, and leaves as the velocity that stop_centre() must still take.
template <class Team>
FRESHET_INLINE void hold_momenta(const Mover<Team>& mover, bool bonds, bool centre, double (&vector)[3]) {
  if (bonds) hold_bonds(mover, Holding::momenta);
  if (centre && !(bonds && mover.setup.centre_moves_bonds)) return find_centre_velocity(mover, vector);
  for (int a = 0; a < 3; ++a) vector[a] = 0;
}

}  // namespace freshet
