// Constraints that join atoms: fixed bond lengths, by RATTLE (Andersen, J. Comput. Phys. 52, 24), and the centre of
// mass. They act on the next momenta and positions, with impulses along the present bonds.
#pragma once

#include "math/motion_state.hpp"

namespace freshet {

enum class Holding { momenta, positions };

constexpr double kBondTolerance = 1e-10;  // of a length, or of its change in a step

// An impulse that corrects the positions has acted for the whole step.
template <class Team>
FRESHET_INLINE void push(const Mover<Team>& mover, Holding holding, int atom, double factor, const double* direction) {
  Particle& particle = mover.particles[atom];
  double impulse[3] = {factor * direction[0], factor * direction[1], factor * direction[2]};
  particle.keep_free_part(impulse);
  add_scaled(particle.next_momentum, 1, impulse);
  if (holding == Holding::positions) {
    add_scaled(mover.next_position(atom), mover.motion.integrator.timestep / particle.mass, impulse);
  }
}

// The equation of one bond, which is linear for the momenta and quadratic for the positions.
struct BondEquation {
  double present[3] = {};  // from the first atom to the second
  double next[3] = {};     // the same after the step or, for the momenta, its change in a step
  double square = 1;       // of the length
  bool is_linear = true;

  BondEquation() = default;

  template <class Team>
  FRESHET_INLINE BondEquation(const Mover<Team>& mover, Holding holding, const Bond& bond)
      : square(bond.length * bond.length), is_linear(holding == Holding::momenta) {
    const Particle &first = mover.particles[bond.first], &second = mover.particles[bond.second];
    for (int a = 0; a < 3; ++a) present[a] = second.position[a] - first.position[a];
    add_product(present, 1, bond.image, mover.replica.cell);
    if (is_linear) {
      add_scaled(next, mover.motion.integrator.timestep / second.mass, second.next_momentum);
      add_scaled(next, -mover.motion.integrator.timestep / first.mass, first.next_momentum);
    } else {
      for (int a = 0; a < 3; ++a) next[a] = mover.next_position(bond.second)[a] - mover.next_position(bond.first)[a];
      add_product(next, 1, bond.image, mover.replica.next_cell);
    }
  }

  FRESHET_INLINE double residual() const { return is_linear ? dot(present, next) : (dot(next, next) - square) / 2; }
  FRESHET_INLINE double slope(const double* change) const {
    return is_linear ? dot(present, change) : dot(next, change);
  }
  FRESHET_INLINE bool is_met() const { return fabs(residual()) < kBondTolerance * square; }
};

// How `bond` changes in a step for a unit impulse that pushes the atoms of `pushed` apart along `direction`.
template <class Team>
FRESHET_INLINE void bond_response(const Mover<Team>& mover, const Bond& bond, const Bond& pushed,
                                  const double* direction, double* change) {
  FRESHET_UNROLL
  for (int end = 0; end < 2; ++end) {
    const int atom = end ? bond.second : bond.first, sign = (atom == pushed.second) - (atom == pushed.first);
    if (sign == 0) continue;
    const Particle& particle = mover.particles[atom];
    double free[3] = {direction[0], direction[1], direction[2]};
    particle.keep_free_part(free);
    add_scaled(change, (end ? sign : -sign) * mover.motion.integrator.timestep / particle.mass, free);
  }
}

// Newton's method for all bonds of a small molecule such as water. Returns whether it has converged.
template <class Team>
FRESHET_INLINE bool hold_molecule(const Mover<Team>& mover, Holding holding, Slice slice) {
  constexpr int kBonds = Molecule::kMostBonds, kMostIterations = 50;
  constexpr double kRidge = 1e-6;  // keeps the matrix regular if one bond follows from the others
  const Bond* bonds = &mover.motion.bonds[slice.first];
  BondEquation equations[kBonds];
  double responses[kBonds][kBonds][3] = {}, impulses[kBonds] = {};
  FRESHET_UNROLL
  for (int l = 0; l < kBonds; ++l) {
    if (l >= slice.count) continue;
    equations[l] = BondEquation(mover, holding, bonds[l]);
    FRESHET_UNROLL
    for (int k = 0; k < kBonds; ++k) {
      if (k < slice.count) bond_response(mover, bonds[k], bonds[l], equations[l].present, responses[k][l]);
    }
  }
  for (int iteration = 0; !(equations[0].is_met() && equations[1].is_met() && equations[2].is_met()); ++iteration) {
    if (iteration == kMostIterations) return false;
    Cell slopes;
    double residuals[kBonds], step[kBonds] = {};
    FRESHET_UNROLL
    for (int k = 0; k < kBonds; ++k) {
      residuals[k] = equations[k].residual();
      FRESHET_UNROLL
      for (int l = 0; l < kBonds; ++l) slopes.row[l][k] = equations[k].slope(responses[k][l]);
      slopes.row[k][k] = slopes.row[k][k] == 0 ? 1 : (1 + kRidge) * slopes.row[k][k];
    }
    add_product(step, -1, residuals, inverse(slopes));
    FRESHET_UNROLL
    for (int l = 0; l < kBonds; ++l) {
      impulses[l] += step[l];
      FRESHET_UNROLL
      for (int k = 0; k < kBonds; ++k) add_scaled(equations[k].next, step[l], responses[k][l]);
    }
  }
  FRESHET_UNROLL
  for (int l = 0; l < kBonds; ++l) {
    if (l >= slice.count) continue;
    push(mover, holding, bonds[l].first, -impulses[l], equations[l].present);
    push(mover, holding, bonds[l].second, impulses[l], equations[l].present);
  }
  return true;
}

// Gauss-Seidel sweeps over the bonds of the larger molecules. Returns whether they have converged.
template <class Team>
FRESHET_INLINE bool hold_coloured_bonds(const Mover<Team>& mover, Holding holding) {
  constexpr int kMostSweeps = 20000;
  const Slice colours = mover.setup.colours;
  for (int sweep = 0; sweep < kMostSweeps; ++sweep) {
    double trouble = 0;  // 1 if a bond has needed a correction, and 2 if it has turned so far that there is none
    for (int colour = 0; colour < colours.count; ++colour) {
      mover.for_own(mover.motion.bonds, mover.motion.colours[colours.first + colour], [&](const Bond& bond) {
        const BondEquation equation(mover, holding, bond);
        if (equation.is_met()) return;
        double response[3] = {};
        bond_response(mover, bond, bond, equation.present, response);
        const double slope = equation.slope(response), impulse = -equation.residual() / slope;
        trouble = fmax(trouble, slope > 0 ? 1.0 : 2.0);
        push(mover, holding, bond.first, -impulse, equation.present);
        push(mover, holding, bond.second, impulse, equation.present);
      });
      mover.team.wait();
    }
    trouble = mover.team.most(trouble);
    if (trouble != 1) return trouble == 0;
  }
  return false;
}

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
  push(mover, holding, atom, -mover.particles[atom].mass, velocity);
}

// Where the bonds and a pinned centre of mass disturb each other, they are corrected in turn.
template <class Team>
FRESHET_OUT_OF_LINE void hold_bonds(const Mover<Team>& mover, Holding holding) {
  constexpr int kMostRounds = 2000;
  constexpr double kCentreTolerance = 1e-13;  // Angstrom in a step
  const Setup& setup = mover.setup;
  for (int round = 0; round < kMostRounds; ++round) {
    mover.team.wait();
    double unmet = 0;
    mover.for_own(mover.motion.molecules, setup.molecules, [&](const Molecule& molecule) {
      if (molecule.bonds.count > 0 && !hold_molecule(mover, holding, molecule.bonds)) unmet = 1;
    });
    if (setup.colours.count > 0 && !hold_coloured_bonds(mover, holding)) unmet = 1;
    if (mover.team.most(unmet) > 0) break;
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
