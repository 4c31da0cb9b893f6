#include "dispersion.hpp"

#include <utility>

#include "atom.h"
#include "clock.hpp"
#include "comm.h"
#include "domain.h"
#include "modify.h"
#include "neighbor.h"
#include "refusal.hpp"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

// These strain the atoms and their ghosts, and leave the box as it is. D3 takes its images from the box.
void check_strains(const LAMMPS& lammps) {
  const int* periodic = lammps.domain->periodicity;
  if (!periodic[0] && !periodic[1] && !periodic[2]) return;
  const bool numdiff = !lammps.modify->get_fix_by_style("^numdiff/virial").empty();
  if (!numdiff && lammps.modify->get_compute_by_style("^born/matrix").empty()) return;
  refuse(numdiff ? "`fix numdiff/virial`" : "`compute born/matrix`", " strains the atoms but not the box, so it can't ",
         "be used with `dispersion`. Strain the box with change_box, or overlay LAMMPS's own dispersion/d3.");
}

}  // namespace

void Dispersion::follow_atoms(const LAMMPS& lammps, const freshet_dispersion* term) {
  check_strains(lammps);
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
  if (broadcast_failure_) std::rethrow_exception(std::exchange(broadcast_failure_, nullptr));
  return status;
}

int Dispersion::broadcast(void* dispersion, double* values) noexcept {
  Dispersion& self = *static_cast<Dispersion*>(dispersion);
  try {
    const double start = seconds();
    if (self.another_rank_failed_()) return 1;
    self.halo_.broadcast(values);
    self.core_seconds_ -= seconds() - start;
    return 0;
  } catch (...) {
    self.broadcast_failure_ = std::current_exception();
    return 1;
  }
}

}  // namespace freshet_lammps
