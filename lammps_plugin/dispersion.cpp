#include "dispersion.hpp"

#include "atom.h"
#include "clock.hpp"
#include "comm.h"
#include "neighbor.h"
#include "requirements.hpp"

namespace freshet_lammps {

using namespace LAMMPS_NS;

void Dispersion::follow_atoms(const LAMMPS& lammps, const freshet_dispersion* term) {
  check_strains(
      lammps,
      "so it can't be used with `dispersion`. Strain the box with change_box, or overlay LAMMPS's own dispersion/d3.");
  halo_.find_routes(lammps, freshet_dispersion_cutoff(term) + lammps.neighbor->skin);
}

freshet_status Dispersion::compute(freshet_dispersion_engine* engine, const LAMMPS& lammps,
                                   const Exclusions& exclusions, const Wanted& wanted,
                                   const std::function<bool()>& another_rank_failed) {
  another_rank_failed_ = another_rank_failed;
  const int owned = lammps.atom->nlocal;
  const freshet_dispersion_domain domain{halo_.collect_atoms(lammps, exclusions), owned,
                                         lammps.comm->nprocs > 1 ? broadcast : nullptr, this};
  core_seconds_ = -seconds();
  const freshet_status status = freshet_dispersion_engine_compute(engine, &domain, results_.prepare(owned, wanted));
  core_seconds_ += seconds();
  broadcast_failure_.rethrow();
  return status;
}

int Dispersion::broadcast(void* dispersion, double* values) noexcept {
  Dispersion& self = *static_cast<Dispersion*>(dispersion);
  return self.broadcast_failure_.guard([&] {
    const double start = seconds();
    if (self.another_rank_failed_()) return 1;
    self.halo_.broadcast(values);
    self.core_seconds_ -= seconds() - start;
    return 0;
  });
}

}  // namespace freshet_lammps
