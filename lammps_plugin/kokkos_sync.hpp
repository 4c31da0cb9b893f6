#pragma once

namespace LAMMPS_NS {
class LAMMPS;
}

namespace freshet_lammps {

// Call after adding to the forces. Under Kokkos, LAMMPS copies atoms to and from a host style by itself, with one
// exception: with `newton off`, the default on GPUs, its minimisers read the device's old forces and stop early.
void copy_forces_for_kokkos_minimiser(LAMMPS_NS::LAMMPS& lammps);

}  // namespace freshet_lammps
