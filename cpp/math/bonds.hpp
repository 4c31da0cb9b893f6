// Fixed bond lengths, by RATTLE (Andersen, J. Comput. Phys. 52, 24). Impulses along the present bonds correct the next
// momenta and, as if they had acted for the whole step, the next positions.
//
// A GPU has too little work here to hide any latency. So each solver loads all that it needs before it stores anything.
#pragma once

#include "math/motion_state.hpp"

namespace freshet {

enum class Holding { momenta, positions };

// What the solvers need of a replica.
struct BondSystem {
  Holding holding;
  double timestep;
  Cell cell, next_cell;
  Particle* particles;
  double* next_positions;
  const Bond* bonds;
  const Molecule* molecules;
  const Slice* colours;
  int molecule_count, colour_count;
};

// One end of a bond, as it was loaded.
struct BondEnd {
  double position[3], momentum[3];
  double next[3];  // its next position or, if the momenta are being held, its displacement in a step

  // `mobility` is the time step over the mass.
  FRESHET_INLINE void load(const BondSystem& system, int atom, double mobility) {
    const Particle& particle = system.particles[atom];
    for (int a = 0; a < 3; ++a) {
      position[a] = particle.position[a];
      momentum[a] = particle.next_momentum[a];
      next[a] =
          system.holding == Holding::momenta ? mobility * momentum[a] : system.next_positions[3 * Offset(atom) + a];
    }
  }

  FRESHET_INLINE void store(const BondSystem& system, int atom, double mobility, const double* impulse) const {
    for (int a = 0; a < 3; ++a) {
      system.particles[atom].next_momentum[a] = momentum[a] + impulse[a];
      if (system.holding == Holding::positions)
        system.next_positions[3 * Offset(atom) + a] = next[a] + mobility * impulse[a];
    }
  }
};

// It is linear for the momenta, and quadratic for the positions.
struct BondEquation {
  static constexpr double kTolerance = 1e-10;  // of the length, or of its change in a step
  double present[3] = {}, next[3] = {};        // the differences of the ends' `position` and `next`
  double square = 1;                           // of the length
  bool is_linear = true;

  FRESHET_INLINE void add_end(double sign, const BondEnd& end) {
    add_scaled(present, sign, end.position);
    add_scaled(next, sign, end.next);
  }
  FRESHET_INLINE void complete(const BondSystem& system, const Bond& bond) {
    square = bond.length * bond.length;
    is_linear = system.holding == Holding::momenta;
    add_product(present, 1, bond.image, system.cell);
    add_product(next, !is_linear, bond.image, system.next_cell);
  }

  FRESHET_INLINE double residual() const { return is_linear ? dot(present, next) : (dot(next, next) - square) / 2; }
  FRESHET_INLINE double slope(const double* change) const {
    return is_linear ? dot(present, change) : dot(next, change);
  }
  FRESHET_INLINE bool is_met() const { return fabs(residual()) < kTolerance * square; }
};

// Gaussian elimination, for a matrix that is nearly positive definite. `vector` becomes the solution.
template <int N>
FRESHET_INLINE void solve_in_place(double (&matrix)[N][N], double (&vector)[N]) {
  FRESHET_UNROLL
  for (int pivot = 0; pivot < N; ++pivot) {
    const double scale = 1 / matrix[pivot][pivot];
    vector[pivot] *= scale;
    FRESHET_UNROLL
    for (int l = pivot + 1; l < N; ++l) matrix[pivot][l] *= scale;
    FRESHET_UNROLL
    for (int k = 0; k < N; ++k) {
      if (k == pivot) continue;
      vector[k] -= matrix[k][pivot] * vector[pivot];
      FRESHET_UNROLL
      for (int l = pivot + 1; l < N; ++l) matrix[k][l] -= matrix[k][pivot] * matrix[pivot][l];
    }
  }
}

// Newton's method for a molecule of up to N bonds. Returns whether it has converged.
template <int N>
FRESHET_INLINE bool hold_molecule(const BondSystem& system, const Molecule& molecule) {
  constexpr int kMostIterations = 50;
  constexpr double kRidge = 1e-11;  // keeps the matrix regular if one bond follows from the others
  BondEnd ends[N + 1];
  BondEquation equations[N];
  double couplings[N][N] = {};  // how far a unit impulse along bond l moves the ends of bond k apart
  FRESHET_UNROLL
  for (int i = 0; i <= N; ++i) {
    ends[i].load(system, molecule.atoms[i], molecule.mobilities[i]);
    FRESHET_UNROLL
    for (int k = 0; k < N; ++k) {
      equations[k].add_end(molecule.signs[k][i], ends[i]);
      FRESHET_UNROLL
      for (int l = 0; l < N; ++l)
        couplings[k][l] += double(molecule.signs[k][i]) * molecule.signs[l][i] * molecule.mobilities[i];
    }
  }
  FRESHET_UNROLL
  for (int k = 0; k < N; ++k) {
    if (k < molecule.bonds.count) equations[k].complete(system, system.bonds[molecule.bonds.first + k]);
  }

  double impulses[N] = {};
  FRESHET_ROLLED
  for (int iteration = 0;; ++iteration) {
    double slopes[N][N], steps[N];
    bool are_met = true;
    FRESHET_UNROLL
    for (int k = 0; k < N; ++k) {
      are_met &= equations[k].is_met();
      steps[k] = -equations[k].residual();
      FRESHET_UNROLL
      for (int l = 0; l < N; ++l) slopes[k][l] = couplings[k][l] * equations[k].slope(equations[l].present);
      slopes[k][k] = slopes[k][k] == 0 ? 1 : (1 + kRidge) * slopes[k][k];
    }
    if (are_met) break;
    if (iteration == kMostIterations) return false;
    solve_in_place(slopes, steps);
    FRESHET_UNROLL
    for (int l = 0; l < N; ++l) {
      impulses[l] += steps[l];
      FRESHET_UNROLL
      for (int k = 0; k < N; ++k) add_scaled(equations[k].next, couplings[k][l] * steps[l], equations[l].present);
    }
  }

  FRESHET_UNROLL
  for (int i = 0; i <= N; ++i) {
    double impulse[3] = {};
    FRESHET_UNROLL
    for (int l = 0; l < N; ++l) add_scaled(impulse, molecule.signs[l][i] * impulses[l], equations[l].present);
    if (molecule.mobilities[i] > 0) ends[i].store(system, molecule.atoms[i], molecule.mobilities[i], impulse);
  }
  return true;
}

enum BondState { kBondMet, kBondCorrected, kBondLost };

// One step of Newton's method for this bond alone.
FRESHET_INLINE BondState correct_bond(const BondSystem& system, const Bond bond) {
  const int atoms[2] = {bond.first, bond.second};
  BondEnd ends[2];
  BondEquation equation;
  double mobilities[2], directions[2][3], slope = 0;
  FRESHET_UNROLL
  for (int i = 0; i < 2; ++i) {
    mobilities[i] = system.timestep / system.particles[atoms[i]].mass;
    ends[i].load(system, atoms[i], mobilities[i]);
    equation.add_end(2 * i - 1, ends[i]);
  }
  equation.complete(system, bond);
  if (equation.is_met()) return kBondMet;
  FRESHET_UNROLL
  for (int i = 0; i < 2; ++i) {
    for (int a = 0; a < 3; ++a) directions[i][a] = equation.present[a];
    system.particles[atoms[i]].keep_free_part(directions[i]);
    slope += mobilities[i] * equation.slope(directions[i]);
  }
  if (!(slope > 0)) return kBondLost;
  const double impulse = -equation.residual() / slope;
  FRESHET_UNROLL
  for (int i = 0; i < 2; ++i) {
    for (int a = 0; a < 3; ++a) directions[i][a] *= (2 * i - 1) * impulse;
    ends[i].store(system, atoms[i], mobilities[i], directions[i]);
  }
  return kBondCorrected;
}

// Small molecules are solved at once, and the rest by Gauss-Seidel sweeps. Returns whether all have converged.
template <class Team>
FRESHET_OUT_OF_LINE bool solve_bonds(const Team team, const BondSystem system) {
  constexpr int kMostSweeps = 20000;
  team.wait();
  double worst = kBondMet;
  FRESHET_ROLLED
  for (int m = team.rank(); m < system.molecule_count; m += team.size()) {
    const Molecule molecule = system.molecules[m];
    if (molecule.bonds.count == 0) continue;
    const bool is_met = molecule.bonds.count <= 3 ? hold_molecule<3>(system, molecule)
                                                  : hold_molecule<Molecule::kMostBonds>(system, molecule);
    if (!is_met) worst = kBondLost;
  }
  FRESHET_ROLLED
  for (int sweep = 0; sweep < kMostSweeps; ++sweep, worst = kBondMet) {
    FRESHET_ROLLED
    for (int colour = 0; colour < system.colour_count; ++colour) {
      const Slice bonds = system.colours[colour];
      FRESHET_ROLLED
      for (int b = team.rank(); b < bonds.count; b += team.size()) {
        worst = fmax(worst, double(correct_bond(system, system.bonds[bonds.first + b])));
      }
      team.wait();
    }
    if (!team.any(worst != kBondMet)) return true;
    if (team.any(worst == kBondLost)) break;
  }
  return false;
}

}  // namespace freshet
