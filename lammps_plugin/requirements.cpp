#include "requirements.hpp"

#include <algorithm>

#include "atom.h"
#include "box.hpp"
#include "comm.h"
#include "modify.h"
#include "neighbor.h"
#include "refusal.hpp"
#include "update.h"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

// LAMMPS has no accessor for `comm_modify group`.
struct CommSettings : Comm {
  static bool ghosts_only_of_group(const Comm& comm) { return comm.*&CommSettings::bordergroup != 0; }
};

}  // namespace

double electron_volt(const LAMMPS& lammps) {
  const std::string units = lammps.update->unit_style;
  if (units == "metal") return 1;
  if (units == "real") return utils::get_conversion_factor(utils::ENERGY, utils::METAL2REAL);
  refuse("Models work in eV and Angstrom, so `units ", units, "` can't be used. Use `units metal` or `units real`.");
}

void check_box(const LAMMPS& lammps, double reach) {
  // Looser than the core's limit on neighbours: a cube holds about twice its sphere, and some atoms may be another
  // style's.
  constexpr double kMaxAtomsInCube = 65536;
  const Domain& domain = *lammps.domain;
  const Vector heights = Box(domain).heights;
  double atoms = double(lammps.atom->natoms), images = 1;
  for (int k = 0; k < 3; ++k) {
    const double boxes = 2 * reach / heights[k];
    atoms *= std::min(boxes, 1.0);
    if (domain.periodicity[k]) images *= std::max(boxes, 1.0);
  }
  if (std::max(atoms, 1.0) * images <= kMaxAtomsInCube) return;
  refuse("The box is only ", *std::min_element(heights.begin(), heights.end()),
         " A thick, which gives an atom thousands of neighbours. Check that it is in Angstrom and has not collapsed.");
}

void check_strains(const LAMMPS& lammps, const char* consequence) {
  const int* periodic = lammps.domain->periodicity;
  if (!periodic[0] && !periodic[1] && !periodic[2]) return;
  const bool numdiff = !lammps.modify->get_fix_by_style("^numdiff/virial").empty();
  if (!numdiff && lammps.modify->get_compute_by_style("^born/matrix").empty()) return;
  refuse(numdiff ? "`fix numdiff/virial`" : "`compute born/matrix`", " strains the atoms but not the box, ",
         consequence);
}

void check_requirements(const LAMMPS& lammps) {
  if (!lammps.atom->tag_enable) {
    refuse("Periodic images are recognised by their atom IDs. Remove `atom_modify id no`.");
  }
  if (lammps.neighbor->includegroup) {
    refuse("A model needs all of an atom's neighbours, so `neigh_modify include` can't be used. ",
           "Remove it. To leave atoms out, make their type NULL under pair_style hybrid.");
  }
  if (lammps.comm->mode != Comm::SINGLE) {
    refuse(
        "Ghost atoms might not reach the model's cutoff with `comm_modify mode multi`. Use `comm_modify mode single`.");
  }
  if (CommSettings::ghosts_only_of_group(*lammps.comm)) {
    refuse("Ghost atoms would be missing with `comm_modify group`. Remove it.");
  }
}

}  // namespace freshet_lammps
