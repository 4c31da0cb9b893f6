#pragma once

#include <functional>
#include <string>
#include <vector>

namespace LAMMPS_NS {
class Comm;
}

namespace freshet_lammps {

// Collective operations on the ranks of one partition, through LAMMPS instead of MPI. They take time in proportion to
// the number of ranks, so they are not for use in a step. But if no rank has a message, they cost one reduction.
class Ranks {
 public:
  explicit Ranks(LAMMPS_NS::Comm* comm) : comm_(comm) {}

  int me() const;
  // Every rank's message, in the order of the ranks.
  std::vector<std::string> gather(const std::string& message) const;
  bool agree_on(const std::string& message) const;
  // The message of the lowest rank that has one, or nothing. It names the rank unless all have the same.
  std::string first_message(const std::string& message) const;
  // Runs `action` on every rank. If it fails on any, all throw the same Refusal.
  void all_or_none(const std::function<void()>& action) const;
  // Runs `produce` on rank 0. Every rank gets its result or its Refusal.
  std::string from_first(const std::function<std::string()>& produce) const;

 private:
  LAMMPS_NS::Comm* comm_;
};

}  // namespace freshet_lammps
