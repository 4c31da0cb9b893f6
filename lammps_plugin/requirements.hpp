#pragma once

namespace LAMMPS_NS {
class LAMMPS;
}

namespace freshet_lammps {

// One eV in the deck's units. Refuses units whose length is not the Angstrom.
double electron_volt(const LAMMPS_NS::LAMMPS& lammps);

// Refuses a box so small that LAMMPS would fill the memory with ghosts before the core could count their neighbours.
void check_box(const LAMMPS_NS::LAMMPS& lammps, double reach);

// For a term that takes its periodic images from the box: refuses the commands that strain only the atoms and their
// ghosts. `consequence` ends the message.
void check_strains(const LAMMPS_NS::LAMMPS& lammps, const char* consequence);

// Refuses, on all ranks alike, the settings that the pair style would otherwise ignore. The core finds neighbours by
// itself, and needs every ghost within the cutoff.
void check_requirements(const LAMMPS_NS::LAMMPS& lammps);

}  // namespace freshet_lammps
