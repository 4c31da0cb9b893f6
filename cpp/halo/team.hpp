#pragma once

#include <functional>
#include <string>
#include <vector>

#include "freshet_halo.h"
#include "support/error.hpp"

namespace freshet::halo {

// Thrown on all ranks together, with the same text.
struct RouteFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The ranks of one system, and the collective calls of the set-up.
class Team {
 public:
  explicit Team(const freshet_halo_options& options)
      : rank(options.rank), size(options.ranks), gather_(options.gather), context_(options.context) {}

  std::vector<std::string> gather(const std::string& message) const;
  bool any(bool condition) const;
  void barrier() const { any(false); }
  // Runs `action`, which is not collective, on every rank. Throws RouteFailure if it fails on any.
  void together(const std::function<void()>& action) const;

  const int rank, size;

 private:
  freshet_gather gather_;
  void* context_;
};

}  // namespace freshet::halo
