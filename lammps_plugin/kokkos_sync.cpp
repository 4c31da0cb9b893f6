#include "kokkos_sync.hpp"

#include <cstdint>

#include "atom.h"
#include "force.h"
#include "library.h"
#include "refusal.hpp"
#include "update.h"

namespace freshet_lammps {

using namespace LAMMPS_NS;

// Methods of AtomKokkos, whose header would need Kokkos's. They are null unless LAMMPS has them. The mask of arrays had
// 32 bits until 2025.
#define ATOM_KOKKOS(symbol) __asm__("_ZN9LAMMPS_NS10AtomKokkos" symbol) __attribute__((weak, visibility("default")))
void mark_modified(Atom*, ExecutionSpace, uint32_t) ATOM_KOKKOS("8modifiedENS_14ExecutionSpaceEj");
void mark_modified(Atom*, ExecutionSpace, uint64_t) ATOM_KOKKOS("8modifiedENS_14ExecutionSpaceEm");
void sync_to(Atom*, ExecutionSpace, uint32_t) ATOM_KOKKOS("4syncENS_14ExecutionSpaceEj");
void sync_to(Atom*, ExecutionSpace, uint64_t) ATOM_KOKKOS("4syncENS_14ExecutionSpaceEm");

namespace {

template <class Mask>
bool copy_forces(Atom* atom) {
  constexpr Mask kForces = 4;  // F_MASK, which LAMMPS's installed headers lack
  void (*const mark)(Atom*, ExecutionSpace, Mask) = mark_modified;
  void (*const sync)(Atom*, ExecutionSpace, Mask) = sync_to;
  if (!mark || !sync) return false;
  mark(atom, Host, kForces);
  sync(atom, Device, kForces);
  return true;
}

}  // namespace

void copy_forces_for_kokkos_minimiser(LAMMPS& lammps) {
  constexpr int kMinimising = 2;
  if (lammps.update->whichflag != kMinimising || lammps.force->newton) return;
  if (!lammps_extract_setting(&lammps, "kokkos_active")) return;
  if (copy_forces<uint64_t>(lammps.atom) || copy_forces<uint32_t>(lammps.atom)) return;
  refuse("With `newton off`, the Kokkos minimisers of this LAMMPS would not see the forces. Start it with ",
         "`-pk kokkos newton on neigh half`.");
}

}  // namespace freshet_lammps
