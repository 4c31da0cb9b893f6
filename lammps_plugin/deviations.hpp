#pragma once

#include <cstdint>

#include "results.hpp"

namespace LAMMPS_NS {
class LAMMPS;
}

namespace freshet_lammps {

// How far a committee's members disagree on each owned atom's force: the root of the variance among them, summed over
// the three components.
class Deviations {
 public:
  // The ghosts' forces must have been summed into their owners'. `factor` converts from eV.
  void measure(const LAMMPS_NS::LAMMPS& lammps, const std::vector<Results>& members, double factor);
  // False if they are of another step, or if atoms have since been added, removed, sorted or moved to other ranks.
  bool are_current(const LAMMPS_NS::LAMMPS& lammps) const;
  double operator[](size_t atom) const { return values_[atom]; }

 private:
  int64_t step_ = -1;
  std::vector<int64_t> ids_;
  std::vector<double> values_;
};

}  // namespace freshet_lammps
