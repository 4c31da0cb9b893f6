#pragma once

#include <cstdint>
#include <vector>

namespace LAMMPS_NS {
class Atom;
class Domain;
}  // namespace LAMMPS_NS

namespace freshet_lammps {

// What matters about LAMMPS's points, the owned atoms and then the ghosts, until it next rebuilds the ghosts.
struct Points {
  int owned = 0;
  std::vector<int64_t> ids;
  std::vector<int32_t> originals;  // the first point with the same ID
  std::vector<char> in_reach;      // whether it can come within the cutoff of an owned atom, or is the original of such

  int count() const { return int(ids.size()); }
};

// `reach` is the cutoff plus the skin. LAMMPS's ghosts go further if another style's cutoff is longer.
Points survey_points(const LAMMPS_NS::Atom& atom, const LAMMPS_NS::Domain& domain, double reach);

}  // namespace freshet_lammps
