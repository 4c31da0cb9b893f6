#include "whole_system.hpp"

#include <utility>

#include "comm.h"
#include "domain.h"
#include "modify.h"
#include "ranks.hpp"
#include "refusal.hpp"

namespace freshet_lammps {

using namespace LAMMPS_NS;

void check_long_range(const LAMMPS& lammps) {
  const Domain& domain = *lammps.domain;
  if (!domain.periodicity[0] && !domain.periodicity[1] && !domain.periodicity[2]) return;
  if (domain.dimension != 3) {
    refuse("The model's electrostatics need `dimension 3`. For a sheet, use `boundary p p f` and a box with vacuum.");
  }
  constexpr int kShrinkWrapped = 2;
  if (domain.nonperiodic == kShrinkWrapped) {
    refuse("The model's electrostatics repeat a slab or a wire along all three edges of the box, so its vacuum must ",
           "be fixed. Use the boundary f in place of s or m.");
  }
  const bool numdiff = !lammps.modify->get_fix_by_style("^numdiff/virial").empty();
  if (!numdiff && lammps.modify->get_compute_by_style("^born/matrix").empty()) return;
  refuse(numdiff ? "`fix numdiff/virial`" : "`compute born/matrix`", " strains the atoms but not the box, which the ",
         "model's electrostatics read. Strain the box with change_box.");
}

void WholeSystem::describe_to(freshet_engine* engine, const LAMMPS& lammps) {
  comm_ = lammps.comm;
  const Domain& box = *lammps.domain;
  const double tilted = box.triclinic ? 1 : 0, *h = box.h;  // in Voigt order
  const freshet_system system{{{h[0], 0, 0}, {tilted * h[5], h[1], 0}, {tilted * h[4], tilted * h[3], h[2]}},
                              {box.xperiodic, box.yperiodic, box.zperiodic},
                              comm_->nprocs > 1 ? gather : nullptr,
                              this};
  if (freshet_engine_set_system(engine, &system) != FRESHET_OK) refuse(freshet_error());
}

void WholeSystem::rethrow() {
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

int WholeSystem::gather(void* system, const double* values, int64_t count, freshet_gathered* all) noexcept {
  WholeSystem& self = *static_cast<WholeSystem*>(system);
  try {
    if (self.another_rank_failed_()) return 1;
    const char* bytes = reinterpret_cast<const char*>(values);
    const std::vector<std::string> messages = Ranks(self.comm_).gather({bytes, bytes + count * sizeof(double)});
    std::vector<double>& joined = self.gathered_;
    joined.clear();
    for (int rank = 0; rank < self.comm_->nprocs; ++rank) {
      const std::string& message = messages[rank];
      const size_t start = joined.size();
      if (rank == self.comm_->me) all->own = int64_t(start);
      joined.resize(start + message.size() / sizeof(double));
      message.copy(reinterpret_cast<char*>(joined.data() + start), message.size());
    }
    all->values = joined.data();
    all->count = int64_t(joined.size());
    return 0;
  } catch (...) {
    self.failure_ = std::current_exception();
    return 1;
  }
}

}  // namespace freshet_lammps
