// Stochastic velocity rescaling (Bussi, Donadio and Parrinello, J. Chem. Phys. 126, 014101).
#pragma once

#include "math/motion_state.hpp"

namespace freshet {

// The sum of the squares of `count` normal numbers: twice a gamma variate (Marsaglia and Tsang, ACM TOMS 26, 363).
template <class Team>
FRESHET_INLINE double chi_squared(const Mover<Team>& mover, double count) {
  if (count < 1) return 0;
  const double d = count / 2 - 1.0 / 3;
  for (Word item = kFirstRescalingItem + 1;; ++item) {
    const Normals noise = mover.noise(item);
    const double x = noise.of[0];
    if (count < 2) return x * x;
    const double root = 1 + x / sqrt(9 * d), cube = root * root * root;
    const double log_of_uniform = -(noise.of[2] * noise.of[2] + noise.of[3] * noise.of[3]) / 2;
    if (root > 0 && log_of_uniform < x * x / 2 + d * (1 - cube + log(cube))) return 2 * d * cube;
  }
}

// The factor on all momenta, from the exact solution for the kinetic energy over one step.
template <class Team>
FRESHET_INLINE double rescaling_factor(const Mover<Team>& mover, double thermal_energy) {
  const double decay = mover.motion.integrator.rescaling_decay, freedom = mover.setup.degrees_of_freedom;
  if (decay == 1 || freedom == 0) return 1;
  double kinetic[1] = {};
  mover.for_own_atoms([&](const Particle& particle, int) {
    kinetic[0] += dot(particle.momentum, particle.momentum) / (2 * particle.mass);
  });
  mover.team.sum(kinetic);
  if (!(kinetic[0] > 1e-200)) return 1;
  const double spread = (1 - decay) * thermal_energy / (2 * kinetic[0]);
  const double along = sqrt(decay) + sqrt(spread) * mover.noise(kFirstRescalingItem).of[0];
  const double square = along * along + spread * chi_squared(mover, freedom - 1);
  mover.replica.next_supplied += (square - 1) * kinetic[0];
  return along < 0 ? -sqrt(square) : sqrt(square);
}

}  // namespace freshet
