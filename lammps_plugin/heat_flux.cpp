#include "heat_flux.hpp"

#include <algorithm>
#include <cstring>

#include "atom.h"
#include "compute.h"
#include "modify.h"
#include "ranks.hpp"
#include "refusal.hpp"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

// LAMMPS keeps a heat/flux compute's inputs private. After the base class, it holds the IDs of the kinetic energy,
// potential energy and stress computes, and then their addresses. The addresses are only compared, so in a LAMMPS
// with another layout the answer is false.
bool reads_centroid_stress(const Compute* flux, const Modify& modify) {
  const Compute* members[6];
  std::memcpy(members, reinterpret_cast<const char*>(flux) + sizeof(Compute), sizeof members);
  const auto has_style = [&](const Compute* compute, const char* style) {
    const std::vector<Compute*> found = modify.get_compute_by_style(style);
    return std::count(found.begin(), found.end(), compute) > 0;
  };
  return has_style(members[3], "^ke/atom") && has_style(members[5], "^centroid/stress/atom");
}

}  // namespace

void check_heat_flux(const LAMMPS& lammps, const Exclusions& exclusions) {
  const Modify& modify = *lammps.modify;
  const Atom& atom = *lammps.atom;
  if (modify.get_compute_by_style("^stress/atom").empty()) return;
  for (const Compute* flux : modify.get_compute_by_style("^heat/flux$")) {
    if (reads_centroid_stress(flux, modify)) continue;
    Ranks(lammps.comm).all_or_none([&] {
      for (int i = 0; i < atom.nlocal; ++i) {
        if (!(atom.mask[i] & flux->groupbit) || exclusions.element(i, atom.type[i]) == FRESHET_NO_ATOM) continue;
        refuse("The heat/flux compute '", flux->id, "' reads stress/atom, which gives a wrong flux for a many-body ",
               "potential. Give it a `compute ID all centroid/stress/atom NULL virial` instead.");
      }
    });
  }
}

}  // namespace freshet_lammps
