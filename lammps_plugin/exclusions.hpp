#pragma once

#include <vector>

#include "elements.hpp"

namespace LAMMPS_NS {
class LAMMPS;
}

namespace freshet_lammps {

// What `neigh_modify exclude` and `special_bonds` mean to a model, as of the last neighbour list.
//
// An atom that is excluded from all of the model's atoms is hidden: the model does not see it, and it has no energy.
// That is how fix gcmc tries a deletion. A model has no pair energies, so no single pair of its atoms can be left out.
class Exclusions {
 public:
  Exclusions() = default;
  Exclusions(const LAMMPS_NS::LAMMPS& lammps, const TypeElements& elements);

  // FRESHET_NO_ATOM if the point is hidden or of a NULL type. Types may change while the list lasts.
  int32_t element(int point, int type) const { return hidden_[point] ? FRESHET_NO_ATOM : elements_[type]; }
  // Collective: refuses whatever excludes or scales a pair of atoms that the model sees. With dispersion, atoms on any
  // two ranks may be such a pair.
  void check(const LAMMPS_NS::LAMMPS& lammps, bool dispersion) const;

 private:
  bool is_seen(const LAMMPS_NS::LAMMPS& lammps, int point) const;
  int seen_groups(const LAMMPS_NS::LAMMPS& lammps, bool on_all_ranks) const;
  void check_excluded_pairs(const LAMMPS_NS::LAMMPS& lammps, int groups) const;
  void check_bonded_pairs(const LAMMPS_NS::LAMMPS& lammps) const;

  TypeElements elements_;     // with the hidden types made NULL
  std::vector<char> hidden_;  // each point, by its groups
};

}  // namespace freshet_lammps
