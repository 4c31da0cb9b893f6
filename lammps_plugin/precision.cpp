#include "precision.hpp"

#include <cstring>
#include <utility>

#include "atom.h"
#include "box.hpp"
#include "fix.h"
#include "input.h"
#include "modify.h"
#include "update.h"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

// The command's name is protected in older releases.
struct InputLine : Input {
  static const char* command_of(const Input& input) { return input.*&InputLine::command; }
};

bool takes_steps(const LAMMPS& lammps) {
  constexpr int kDynamics = 1;
  // LAMMPS's Update class does not distinguish a rerun from dynamics.
  const char* command = InputLine::command_of(*lammps.input);
  if (command && std::strcmp(command, "rerun") == 0) return false;
  return lammps.update->whichflag == kDynamics && lammps.update->nsteps > 0;
}

}  // namespace

void Precision::survey(const LAMMPS& lammps) {
  const Modify& modify = *lammps.modify;
  integrates_ = false;
  for (Fix* fix : lammps.modify->get_fix_list()) {
    integrates_ |= (modify.get_fix_mask(fix) & FixConst::INITIAL_INTEGRATE) != 0;
  }
  monte_carlo_ = differences_ = false;
  for (const char* style : {"gcmc", "^gemc", "^widom", "/swap", "^charge/regulation"}) {
    monte_carlo_ |= !modify.get_fix_by_style(style).empty();
  }
  differences_ = !modify.get_fix_by_style("^numdiff").empty() || !modify.get_compute_by_style("^born/matrix").empty() ||
                 !modify.get_compute_by_style("^fep/ta").empty();
  last_step_ = -1;
  surveyed_ = true;
}

Precision::Choice Precision::choose(const LAMMPS& lammps, Dtype dtype, double float32_length) {
  if (dtype == Dtype::kFloat32) return {false, false, "float32, as dtype asks"};
  if (dtype == Dtype::kFloat64) return {true, false, "float64, as dtype asks"};
  for (const Vector& edge : Box(*lammps.domain).edges)
    box_is_long_ |= std::hypot(edge[0], edge[1], edge[2]) > float32_length;
  if (box_is_long_) return {true, false, "float64, as the model's electrostatics need in a box this long"};
  if (!surveyed_) survey(lammps);
  const bool step_has_forces = std::exchange(last_step_, lammps.update->ntimestep) == lammps.update->ntimestep;

  const bool dynamics = takes_steps(lammps) && (integrates_ || monte_carlo_);
  if (dynamics && !differences_) return {false, false, "float32, for dynamics"};
  if (lammps.atom->natoms >= too_many_atoms_) return {false, false, "float32, as float64 does not fit"};
  if (!dynamics) return {true, true, "float64, outside dynamics"};
  // Trial moves also repeat a step's evaluation, and the energies that they compare must be rounded alike.
  if (monte_carlo_) return {true, true, "float64, for finite differences"};
  return {step_has_forces, step_has_forces, "float32 for dynamics, and float64 for finite differences"};
}

}  // namespace freshet_lammps
