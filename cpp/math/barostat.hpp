// Stochastic cell rescaling (Bernetti and Bussi, J. Chem. Phys. 153, 114107) along any set of strains, in the form that
// takes the ideal gas's pressure from the thermostat and leaves the momenta alone.
//
// Molecules with fixed bonds move with their centres of mass. The bonds' forces then do no work, and the pressure needs
// only the molecular virial.
#pragma once

#include "math/motion_state.hpp"

namespace freshet {

FRESHET_INLINE double contraction(const Cell& left, const Cell& right) {
  return dot(left.row[0], right.row[0]) + dot(left.row[1], right.row[1]) + dot(left.row[2], right.row[2]);
}

FRESHET_INLINE double trace(const Cell& matrix) { return matrix.row[0][0] + matrix.row[1][1] + matrix.row[2][2]; }

// For a matrix of norm 0.2 or less.
FRESHET_INLINE Cell exponential_minus_one(const Cell& matrix) {
  Cell sum = matrix, term = matrix;
  FRESHET_ROLLED
  for (int order = 2; order < 14 && squared_norm(term) > 1e-34; ++order) {
    term = scaled(1.0 / order, product(term, matrix));
    add_scaled(sum, 1, term);
  }
  return sum;
}

// The volume, area or length that the periodic vectors span: the root of their Gram determinant.
FRESHET_INLINE double periodic_size(const Cell& cell, const bool* periodic) {
  Cell gram;
  for (int k = 0; k < 3; ++k) {
    for (int l = 0; l < 3; ++l) gram.row[k][l] = periodic[k] && periodic[l] ? dot(cell.row[k], cell.row[l]) : k == l;
  }
  return sqrt(volume(gram));
}

// Sets each of its atoms' `arm`.
template <class Team>
FRESHET_INLINE void find_arms(const Mover<Team>& mover, Slice slice) {
  const Member* members = &mover.motion.members[slice.first];
  const auto locate = [&](const Member& member, double* place) {
    add_scaled(place, 1, mover.particles[member.atom].position);
    add_product(place, 1, member.image, mover.replica.cell);
  };
  double moment[3] = {}, mass = 0;
  FRESHET_ROLLED
  for (int i = 0; i < slice.count; ++i) {
    double place[3] = {};
    locate(members[i], place);
    add_scaled(moment, mover.particles[members[i].atom].mass, place);
    mass += mover.particles[members[i].atom].mass;
  }
  const double inverse_mass = 1 / mass;
  FRESHET_ROLLED
  for (int i = 0; i < slice.count; ++i) {
    double arm[3] = {};
    add_scaled(arm, -inverse_mass, moment);
    locate(members[i], arm);
    for (int a = 0; a < 3; ++a) mover.particles[members[i].atom].arm[a] = arm[a];
  }
}

// `springs` is this worker's share of their dE/dstrain.
template <class Team>
FRESHET_INLINE Cell scaling_virial(const Mover<Team>& mover, double (&springs)[9]) {
  if (mover.has_bonds()) {
    mover.team.wait();
    mover.for_own(mover.motion.molecules, mover.setup.molecules,
                  [&](const Molecule& molecule) { find_arms(mover, molecule.members); });
    mover.team.wait();
    mover.for_own_atoms([&](const Particle& particle, int) {
      for (int a = 0; a < 3; ++a) add_scaled(springs + 3 * a, particle.arm[a], particle.force);
    });
  }
  if (mover.has_bonds() || mover.motion.springs.size > 0) mover.team.sum(springs);
  const double* v = mover.replica.virial;
  Cell virial{{{v[0], v[5], v[4]}, {v[5], v[1], v[3]}, {v[4], v[3], v[2]}}};
  for (int a = 0; a < 3; ++a) add_scaled(virial.row[a], 1, springs + 3 * a);
  return virial;
}

// The logarithm of the next step's deformation. Each strain diffuses with the same mobility, which for the isotropic
// one gives the paper's equation for log(volume).
template <class Team>
FRESHET_INLINE Cell draw_strain(const Mover<Team>& mover, double thermal_energy) {
  const Setup& setup = mover.setup;
  const Integrator& integrator = mover.motion.integrator;
  const double size = periodic_size(mover.replica.cell, setup.periodic);
  const double rate = integrator.cell_mobility * integrator.timestep / (3 * size);
  const double swelling = setup.gas_particles * thermal_energy - mover.ramp_value(setup.pressures) * size;
  Cell strain{};
  for (int first = 0; first < setup.strain_count; first += 4) {
    const Normals noise = mover.noise(first == 0 ? 0 : kSecondStrainItem);
    FRESHET_UNROLL
    for (int k = 0; k < 4; ++k) {
      if (first + k >= setup.strain_count) continue;
      const Cell& direction = setup.strains[first + k];
      const double force = swelling * trace(direction) - contraction(mover.replica.scaling_virial, direction);
      add_scaled(strain, rate * force + sqrt(2 * rate * thermal_energy) * noise.of[k], direction);
    }
  }
  return strain;
}

// The point that a deformation leaves in place: the origin, or a pinned centre of mass.
template <class Team>
FRESHET_INLINE void find_pivot(const Mover<Team>& mover, double* pivot) {
  if (!mover.setup.pins_centre) return;
  double sums[4] = {};
  mover.for_own_atoms([&](const Particle& particle, int) {
    add_scaled(sums, particle.mass, particle.position);
    sums[3] += particle.mass;
  });
  mover.team.sum(sums);
  add_scaled(pivot, 1 / sums[3], sums);
}

}  // namespace freshet
