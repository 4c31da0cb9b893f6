#include "requirements.hpp"

#include <algorithm>
#include <cmath>

#include "atom.h"
#include "comm.h"
#include "domain.h"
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
  const double* inverse = domain.h_inv;  // in Voigt order
  const double per_height[3] = {domain.triclinic ? std::hypot(inverse[0], inverse[5], inverse[4]) : inverse[0],
                                domain.triclinic ? std::hypot(inverse[1], inverse[3]) : inverse[1], inverse[2]};
  double atoms = double(lammps.atom->natoms), images = 1;
  for (int k = 0; k < 3; ++k) {
    const double boxes = 2 * reach * per_height[k];
    atoms *= std::min(boxes, 1.0);
    if (domain.periodicity[k]) images *= std::max(boxes, 1.0);
  }
  if (std::max(atoms, 1.0) * images <= kMaxAtomsInCube) return;
  refuse("The box is only ", 1 / *std::max_element(per_height, per_height + 3),
         " A thick, which gives an atom thousands of neighbours. Check that it is in Angstrom and has not collapsed.");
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
