// What molecular dynamics keeps, in flat arrays that are the same on the host and on a GPU.
#pragma once

#include "math/random.hpp"
#include "math/springs.hpp"

namespace freshet {

struct Integrator {
  double timestep;
  double damping;          // the share of a momentum that friction leaves after a step
  double rescaling_decay;  // the share of the kinetic energy's excess that Bussi's thermostat leaves
  double cell_mobility;    // the compressibility over the barostat's time
  double most_deviation;   // of a committee's forces; 0 for no bound
  Word seed;

  FRESHET_INLINE bool has_thermostat() const { return damping != 1 || rescaling_decay != 1; }
};

// Some consecutive entries of one of Motion's arrays.
struct Slice {
  int first, count;
};

struct Particle {
  double position[3], momentum[3], energy;
  double force[3];        // with that of its springs
  double force_variance;  // among a committee
  double next_momentum[3];
  double mass;
  double arm[3];   // from its molecule's centre of mass; only with a barostat
  double axis[3];  // the normal of its plane if `freedom` is 2, and its line if that is 1
  int freedom;     // the number of directions in which it may move
  int slot;        // its index in the back end
  Slice springs;   // those whose first atom it is. One between two atoms is listed from either end.

  FRESHET_INLINE void keep_free_part(double* vector) const {
    if (freedom == 3) return;
    const double along = dot(vector, axis);
    for (int a = 0; a < 3; ++a) vector[a] = freedom == 2 ? vector[a] - along * axis[a] : freedom * along * axis[a];
  }
};

// Atoms count from their replica's first. See freshet_bond.
struct Bond {
  int first, second;
  double length, image[3];
};

// An atom of a molecule, and the multiples of the cell's vectors that bring it next to the others.
struct Member {
  int atom;
  double image[3];
};

// Atoms that are joined by fixed bonds.
struct Molecule {
  static constexpr int kMostBonds = 4;
  Slice members;
  // The rest is set only if it has up to kMostBonds, and no atom on a line or plane. Other bonds are in Setup::colours.
  Slice bonds;
  double mobilities[kMostBonds + 1];  // the time step over each atom's mass, or 0 for a fixed atom and past the last
  int atoms[kMostBonds + 1];
  signed char signs[kMostBonds][kMostBonds + 1];  // -1 for a bond's first atom, and 1 for its second
};

struct RampPoint {
  double step, value;
};

// What does not change of a replica.
struct Setup {
  int stream;  // of its random numbers: its index among all that were added
  Slice particles, molecules;
  Slice colours;  // sets of bonds that share no atom, and so can be corrected at once
  Slice thermal_energies, pressures;
  double degrees_of_freedom;
  double gas_particles;  // the atoms and molecules whose motion gives the ideal gas's pressure
  int strain_count;
  Cell strains[6];  // see freshet_replica
  Lattice lattice;
  // The total momentum times this is the velocity to take from each atom, as far as it is free, to stop the centre of
  // mass along the directions in which that is held.
  Cell centre_response;
  bool periodic[3];
  bool holds_centre;        // along some direction
  bool pins_centre;         // along all, against any outside force
  bool centre_moves_bonds;  // since some bonded atom can't follow it
};

struct Replica {
  Cell cell, next_cell;
  double virial[6];  // the model's
  // dE/dstrain[a][b], where a position x becomes x (1 + strain), but molecules keep their shape. Only with a barostat.
  Cell scaling_virial;
  Cell next_strain;
  double supplied, next_supplied;  // the energy that the thermostat and the barostat have put in
  Offset step;
  bool evaluated;    // until then, the "next" state is the present one
  bool failed;       // the latest forces could not be used
  bool too_fast;     // the next step is too long
  bool bonds_unmet;  // no positions or momenta were found that keep the bonds' lengths
  bool uncertain;    // the committee's deviation is past its bound
  bool list_expired;
  // Only on a device.
  Offset rounds;       // the calls of take_step(), which are as many for every replica
  double spare_steps;  // about how many the list will last after the next

  FRESHET_INLINE bool cannot_go_on() const { return failed || too_fast || bonds_unmet || uncertain; }
  FRESHET_INLINE bool needs_host() const { return cannot_go_on() || list_expired; }
};

template <class T>
struct Table {
  T* data;
  Offset size;

  FRESHET_INLINE T& operator[](Offset index) const { return data[index]; }
};

struct Motion {
  Integrator integrator;
  Table<Replica> replicas;
  Table<Particle> particles;
  Table<double> next_positions;  // [particles][3]
  Table<const Setup> setups;
  Table<const Spring> springs;
  Table<const Bond> bonds;
  Table<const Slice> colours;
  Table<const Molecule> molecules;
  Table<const Member> members;
  Table<const RampPoint> ramp_points;
};

// At the next positions. Atoms go by slot, and each replica's virial is the sum of several copies.
struct NextForces {
  const double *energies, *forces, *virials;
  const double* variances;  // null, or of each atom's force among a committee
  int virial_copies;
  bool usable;
};

FRESHET_OUT_OF_LINE Normals draw_normals(Word seed, Word stream, Word step, Word item) {
  return {seed, stream, step, item};
}

// One worker's view of one replica. A team of workers shares a step: one CPU thread, or a GPU's block. Each worker has
// its own copy of `replica`, and all keep theirs the same.
template <class Team>
struct Mover {
  const Team& team;
  const Motion& motion;
  const Setup& setup;
  Replica& replica;
  Particle* particles;
  double* next_positions;

  FRESHET_INLINE Mover(const Team& team, const Motion& motion, int index, Replica& replica)
      : team(team),
        motion(motion),
        setup(motion.setups[index]),
        replica(replica),
        particles(motion.particles.data + setup.particles.first),
        next_positions(motion.next_positions.data + 3 * Offset(setup.particles.first)) {}

  FRESHET_INLINE bool has_bonds() const { return Team::kMayHaveBonds && setup.molecules.count > 0; }
  FRESHET_INLINE double* next_position(int atom) const { return next_positions + 3 * Offset(atom); }

  // A worker always gets the same atoms, so one such loop may follow another with no barrier.
  template <class Visit>
  FRESHET_INLINE void for_own_atoms(Visit visit) const {
    const int count = setup.particles.count;
    FRESHET_ROLLED
    for (int atom = team.rank(); atom < count; atom += team.size()) visit(particles[atom], atom);
  }

  template <class T, class Visit>
  FRESHET_INLINE void for_own(const Table<T>& table, Slice slice, Visit visit) const {
    FRESHET_ROLLED
    for (int i = team.rank(); i < slice.count; i += team.size()) visit(table[slice.first + i]);
  }

  // The random numbers of the next step. Item 1 + i is atom i's, and the others are the whole replica's.
  FRESHET_INLINE Normals noise(Word item) const {
    return draw_normals(motion.integrator.seed, setup.stream, replica.step, item);
  }

  // At the end of the next step.
  FRESHET_INLINE double ramp_value(Slice ramp) const {
    const RampPoint* points = &motion.ramp_points[ramp.first];
    const double step = double(replica.step + 1);
    int low = 0, high = ramp.count - 1;
    if (step >= points[high].step) return points[high].value;
    if (step <= points[low].step) return points[low].value;
    while (high - low > 1) (points[(low + high) / 2].step <= step ? low : high) = (low + high) / 2;
    const double share = (step - points[low].step) / (points[high].step - points[low].step);
    return points[low].value + share * (points[high].value - points[low].value);
  }
};

constexpr Word kSecondStrainItem = Word(1) << 62, kFirstRescalingItem = Word(1) << 63;

}  // namespace freshet
