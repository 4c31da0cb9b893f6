#include "deviations.hpp"

#include <cmath>

#include "atom.h"
#include "update.h"

namespace freshet_lammps {

void Deviations::measure(const LAMMPS_NS::LAMMPS& lammps, const std::vector<Results>& members, double factor) {
  step_ = lammps.update->ntimestep;
  ids_.assign(lammps.atom->tag, lammps.atom->tag + lammps.atom->nlocal);
  values_.resize(ids_.size());
  const double count = double(members.size());
  for (size_t atom = 0; atom < values_.size(); ++atom) {
    double squares = 0;
    for (size_t k = 3 * atom; k < 3 * atom + 3; ++k) {
      double sum = 0;
      for (const Results& member : members) sum += member.forces()[k];
      for (const Results& member : members) squares += std::pow(member.forces()[k] - sum / count, 2);
    }
    values_[atom] = factor * std::sqrt(squares / count);
  }
}

bool Deviations::are_current(const LAMMPS_NS::LAMMPS& lammps) const {
  const LAMMPS_NS::Atom& atom = *lammps.atom;
  return step_ == lammps.update->ntimestep && std::equal(ids_.begin(), ids_.end(), atom.tag, atom.tag + atom.nlocal);
}

}  // namespace freshet_lammps
