#include "exclusions.hpp"

#include <algorithm>
#include <unordered_set>

#include "atom.h"
#include "force.h"
#include "neighbor.h"
#include "ranks.hpp"
#include "refusal.hpp"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

constexpr int kGroupAll = 0;

// Neighbor's own tables of bits and types are out of date in a run with `pre no`.
int bit_of(int group) { return int(1u << group); }

bool excludes_types(const Neighbor& neighbor, int i, int j) {
  for (int rule = 0; rule < neighbor.nex_type; ++rule) {
    if (std::minmax(neighbor.ex1_type[rule], neighbor.ex2_type[rule]) == std::minmax(i, j)) return true;
  }
  return false;
}

bool is_scaled(const Force& force, int bonds_apart) {
  return force.special_lj[bonds_apart] != 1 || force.special_coul[bonds_apart] != 1;
}

[[noreturn]] void refuse_exclusion(const char* keyword) {
  refuse("`neigh_modify exclude ", keyword, "` separates some of the model's atoms from each other, but a model needs ",
         "all of an atom's neighbours. Remove it, or hide atoms from all others with `neigh_modify exclude group ",
         "GROUP all`, or make their type NULL under pair_style hybrid.");
}

[[noreturn]] void refuse_bonds(const std::string& cause) {
  refuse(cause, ", and special_bonds excludes or scales bonded pairs. A model needs all of an atom's neighbours. Use ",
         "`special_bonds lj/coul 1 1 1`, or keep bonds to atoms of NULL types.");
}

}  // namespace

Exclusions::Exclusions(const LAMMPS& lammps, const TypeElements& elements) : elements_(elements) {
  const Neighbor& neighbor = *lammps.neighbor;
  const Atom& atom = *lammps.atom;
  for (int i = 1; neighbor.nex_type && i <= atom.ntypes; ++i) {
    bool has_partner = false;
    for (int j = 1; j <= atom.ntypes; ++j) {
      has_partner |= elements[j] != FRESHET_NO_ATOM && !excludes_types(neighbor, i, j);
    }
    if (!has_partner) elements_[i] = FRESHET_NO_ATOM;
  }
  int hidden_groups = 0;
  for (int rule = 0; rule < neighbor.nex_group; ++rule) {
    if (neighbor.ex1_group[rule] == kGroupAll) hidden_groups |= bit_of(neighbor.ex2_group[rule]);
    if (neighbor.ex2_group[rule] == kGroupAll) hidden_groups |= bit_of(neighbor.ex1_group[rule]);
  }
  hidden_.resize(atom.nlocal + atom.nghost);
  for (size_t p = 0; hidden_groups && p < hidden_.size(); ++p) hidden_[p] = (atom.mask[p] & hidden_groups) != 0;
}

bool Exclusions::is_seen(const LAMMPS& lammps, int point) const {
  return element(point, lammps.atom->type[point]) != FRESHET_NO_ATOM;
}

void Exclusions::check(const LAMMPS& lammps, bool dispersion) const {
  const Force& force = *lammps.force;
  const bool scales = lammps.atom->nbonds > 0 && (is_scaled(force, 1) || is_scaled(force, 2) || is_scaled(force, 3));
  const Neighbor& neighbor = *lammps.neighbor;
  const bool excludes = neighbor.nex_type || neighbor.nex_group || neighbor.nex_mol;
  if (!scales && !excludes) return;
  const int groups = excludes ? seen_groups(lammps, dispersion) : 0;
  Ranks(lammps.comm).all_or_none([&] {
    if (excludes) check_excluded_pairs(lammps, groups);
    if (scales) check_bonded_pairs(lammps);
  });
}

int Exclusions::seen_groups(const LAMMPS& lammps, bool on_all_ranks) const {
  int groups = 0;
  for (int p = 0; p < int(hidden_.size()); ++p) groups |= is_seen(lammps, p) ? lammps.atom->mask[p] : 0;
  if (!on_all_ranks) return groups;
  for (const std::string& theirs : Ranks(lammps.comm).gather(std::to_string(groups))) groups |= std::stoi(theirs);
  return groups;
}

void Exclusions::check_excluded_pairs(const LAMMPS& lammps, int groups) const {
  const Neighbor& neighbor = *lammps.neighbor;
  for (int rule = 0; rule < neighbor.nex_type; ++rule) {
    if (elements_[neighbor.ex1_type[rule]] != FRESHET_NO_ATOM &&
        elements_[neighbor.ex2_type[rule]] != FRESHET_NO_ATOM) {
      refuse_exclusion("type");
    }
  }
  for (int rule = 0; rule < neighbor.nex_group; ++rule) {
    if ((groups & bit_of(neighbor.ex1_group[rule])) && (groups & bit_of(neighbor.ex2_group[rule]))) {
      refuse_exclusion("group");
    }
  }
  for (int rule = 0; rule < neighbor.nex_mol; ++rule) {
    if (groups & bit_of(neighbor.ex_mol_group[rule])) refuse_exclusion("molecule");
  }
}

void Exclusions::check_bonded_pairs(const LAMMPS& lammps) const {
  const Atom& atom = *lammps.atom;
  // LAMMPS's own map from IDs is out of date on the host while Kokkos keeps it on a GPU.
  std::unordered_set<tagint> seen_ids;
  const auto is_seen_id = [&](tagint id) {
    if (seen_ids.empty()) {
      for (int p = 0; p < atom.nlocal + atom.nghost; ++p) {
        if (is_seen(lammps, p)) seen_ids.insert(atom.tag[p]);
      }
    }
    return seen_ids.count(id) > 0;
  };
  for (int i = 0; i < atom.nlocal; ++i) {
    if (!is_seen(lammps, i)) continue;
    // A template's bonds are in a class that LAMMPS's installed headers lack.
    if (atom.molecular == Atom::TEMPLATE) {
      if (atom.molindex[i] >= 0) refuse_bonds(text("The model's atom ", atom.tag[i], " is in a molecule template"));
      continue;
    }
    for (int bonds_apart = 1, k = 0; bonds_apart <= 3; ++bonds_apart) {
      for (; k < atom.nspecial[i][bonds_apart - 1]; ++k) {
        if (!is_scaled(*lammps.force, bonds_apart) || !is_seen_id(atom.special[i][k])) continue;
        refuse_bonds(text("The model's atoms ", atom.tag[i], " and ", atom.special[i][k], " are 1-", bonds_apart + 1,
                          " neighbours"));
      }
    }
  }
}

}  // namespace freshet_lammps
