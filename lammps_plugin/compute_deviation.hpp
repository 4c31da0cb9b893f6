#pragma once

#include <string>
#include <vector>

#include "compute.h"

namespace freshet_lammps {

class PairFreshet;

// `compute ID GROUP freshet/deviation [N]`: each atom's force deviation in a committee.
class ComputeDeviation : public LAMMPS_NS::Compute {
 public:
  ComputeDeviation(LAMMPS_NS::LAMMPS* lammps, int count, char** words);

  void init() override;
  void compute_peratom() override;
  double memory_usage() override;

 private:
  [[noreturn]] void stop(const std::string& message) const;
  const PairFreshet& pair() const;

  int instance_ = 0;
  std::vector<double> values_;
};

}  // namespace freshet_lammps
