#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

namespace LAMMPS_NS {
class Comm;
}

namespace freshet_lammps {

// This rank can't go on, and the others don't know of it. The pair style aborts the job.
struct RankFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Collective operations on the ranks of one partition, through LAMMPS instead of MPI. They take time in proportion to
// the number of ranks, so they are not for use in a step. But if no rank has a message, they cost one reduction.
class Ranks {
 public:
  explicit Ranks(LAMMPS_NS::Comm* comm) : comm_(comm) {}

  int me() const;
  int count() const;
  // Every rank's message, in the order of the ranks.
  std::vector<std::string> gather(const std::string& message) const;
  bool agree_on(const std::string& message) const;
  // The message of the lowest rank that has one, or nothing. It names the rank unless all have the same.
  std::string first_message(const std::string& message) const;
  // Runs `action` on every rank. If it fails on any, all throw the same Refusal.
  void all_or_none(const std::function<void()>& action) const;
  // Runs `produce` on rank 0. Every rank gets its result, which must be below 2 GiB, or its Refusal.
  std::string from_first(const std::function<std::string()>& produce) const;

  // Takes each item to its entry of `receivers`, and gives `receive` all that arrive here. Those of one sender keep
  // their order. Unlike the calls above, it passes through no other rank, and so may be used in a step.
  using Receive = std::function<void(const char* items, int count)>;
  void send(void* items, size_t item_size, std::vector<int> receivers, Receive receive) const;

  // A number, and the rank at the other end.
  struct Letter {
    int rank, number;
  };
  // Sends each letter to its rank, where it has the sender's.
  std::vector<Letter> deliver(std::vector<Letter> letters) const;

 private:
  LAMMPS_NS::Comm* comm_;
};

}  // namespace freshet_lammps
