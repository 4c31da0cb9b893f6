#pragma once

#include <functional>

#include "callback_failure.hpp"
#include "far_halo.hpp"
#include "freshet_dispersion.h"
#include "results.hpp"

namespace freshet_lammps {

// D3's part in a step: it fetches the distant atoms, and has the core compute the owned ones' results.
class Dispersion {
 public:
  // Collective, and due with each neighbour list. Refuses the commands that would give wrong results.
  void follow_atoms(const LAMMPS_NS::LAMMPS& lammps, const freshet_dispersion* term);
  // Collective. `another_rank_failed` is asked before each message that a failed rank would not send.
  freshet_status compute(freshet_dispersion_engine* engine, const LAMMPS_NS::LAMMPS& lammps,
                         const Exclusions& exclusions, const Wanted& wanted,
                         const std::function<bool()>& another_rank_failed);

  // Of the last computation. The results have a row for each owned atom.
  const freshet_domain_results& results() const { return results_.view(); }
  double core_seconds() const { return core_seconds_; }
  size_t bytes_sent() const { return halo_.bytes_sent(); }

 private:
  static int broadcast(void* dispersion, double* values) noexcept;

  FarHalo halo_;
  Results results_;
  std::function<bool()> another_rank_failed_;
  CallbackFailure broadcast_failure_;
  double core_seconds_ = 0;
};

}  // namespace freshet_lammps
