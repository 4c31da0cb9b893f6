#pragma once

#include <functional>
#include <vector>

#include "callback_failure.hpp"
#include "freshet.h"

namespace LAMMPS_NS {
class Comm;
class LAMMPS;
}  // namespace LAMMPS_NS

namespace freshet_lammps {

// Refuses a box or a command under which a long-range sum would be wrong.
void check_long_range(const LAMMPS_NS::LAMMPS& lammps);

// Gives a model that sums over all atoms the box, and the other ranks' numbers.
class WholeSystem {
 public:
  // `another_rank_failed` is called on every rank before each gather.
  explicit WholeSystem(std::function<bool()> another_rank_failed)
      : another_rank_failed_(std::move(another_rank_failed)) {}

  // Comes before each evaluation, since the box may change in any step.
  void describe_to(freshet_engine* engine, const LAMMPS_NS::LAMMPS& lammps);
  // Throws what LAMMPS threw within a gather, if anything.
  void rethrow();

 private:
  static int gather(void* system, const double* values, int64_t count, freshet_gathered* all) noexcept;

  std::function<bool()> another_rank_failed_;
  LAMMPS_NS::Comm* comm_ = nullptr;
  std::vector<double> gathered_;
  CallbackFailure failure_;
};

}  // namespace freshet_lammps
