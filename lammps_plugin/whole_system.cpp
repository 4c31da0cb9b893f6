#include "whole_system.hpp"

#include "box.hpp"
#include "comm.h"
#include "ranks.hpp"
#include "refusal.hpp"
#include "requirements.hpp"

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
  check_strains(lammps, "which the model's electrostatics read. Strain the box with change_box.");
}

void WholeSystem::describe_to(freshet_engine* engine, const LAMMPS& lammps) {
  comm_ = lammps.comm;
  freshet_system system{{}, {}, comm_->nprocs > 1 ? gather : nullptr, this};
  Box(*lammps.domain).copy_to(system);
  if (freshet_engine_set_system(engine, &system) != FRESHET_OK) refuse(freshet_error());
}

void WholeSystem::rethrow() { failure_.rethrow(); }

int WholeSystem::gather(void* system, const double* values, int64_t count, freshet_gathered* all) noexcept {
  WholeSystem& self = *static_cast<WholeSystem*>(system);
  return self.failure_.guard([&] {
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
  });
}

}  // namespace freshet_lammps
