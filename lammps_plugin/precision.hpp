#pragma once

#include <cstdint>

#include "settings.hpp"

namespace LAMMPS_NS {
class LAMMPS;
}

namespace freshet_lammps {

// Chooses the precision of each evaluation. It reads only what is the same on all ranks.
//
// Thermal noise hides float32's rounding in dynamics and Monte Carlo. Every other result may be differenced or
// minimised to a tight tolerance, so it gets float64.
class Precision {
 public:
  struct Choice {
    bool float64;
    bool optional;       // float32 is to stand in if float64 does not fit
    const char* reason;  // for the log
  };

  // The fixes and computes may have changed.
  void start_run() { surveyed_ = box_is_long_ = false; }
  Choice choose(const LAMMPS_NS::LAMMPS& lammps, Dtype dtype, double float32_length);
  // Float64 is not tried again until there are fewer atoms.
  void give_up_float64(int64_t atoms) { too_many_atoms_ = atoms; }

 private:
  void survey(const LAMMPS_NS::LAMMPS& lammps);

  bool surveyed_ = false, integrates_ = false, monte_carlo_ = false, differences_ = false;
  bool box_is_long_ = false;  // for the rest of the run, so that a barostat doesn't switch to and fro
  int64_t last_step_ = -1, too_many_atoms_ = INT64_MAX;
};

}  // namespace freshet_lammps
