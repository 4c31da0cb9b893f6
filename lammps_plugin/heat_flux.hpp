#pragma once

#include "exclusions.hpp"

namespace freshet_lammps {

// Collective. Refuses a `compute heat/flux` that reads the model's share of `stress/atom`: no symmetric tensor gives a
// many-body potential's flux. LAMMPS must have initialised its computes.
void check_heat_flux(const LAMMPS_NS::LAMMPS& lammps, const Exclusions& exclusions);

}  // namespace freshet_lammps
