#pragma once

#include <cstdint>
#include <vector>

namespace LAMMPS_NS {
class Atom;
class Domain;
}  // namespace LAMMPS_NS

namespace freshet_lammps {

// LAMMPS's owned atoms and then its ghosts, together called points. Valid until it next rebuilds the ghosts.
struct Points {
  int owned = 0;
  std::vector<int64_t> ids;
  std::vector<int32_t> originals;  // the first point with the same ID
  std::vector<char> in_reach;      // whether it, or an image of it, can come within the cutoff of an owned atom

  int count() const { return int(ids.size()); }
};

// `reach` is the cutoff plus the skin. LAMMPS's ghosts go further if another style's cutoff is longer.
// Without `folds_images`, each point is its own original, as if all ghosts were other ranks' distinct atoms.
Points classify_points(const LAMMPS_NS::Atom& atom, const LAMMPS_NS::Domain& domain, double reach,
                       bool folds_images = true);

}  // namespace freshet_lammps
