#pragma once

#include <memory>

#include "callback_failure.hpp"
#include "freshet_halo.h"
#include "ranks.hpp"

namespace freshet_lammps {

// What FRESHET_HALO asks for. It serves tests and benchmarks; see docs/guide/several-gpus.md.
struct HaloSettings {
  static constexpr const char* kVariable = "FRESHET_HALO";

  freshet_route route = FRESHET_ROUTE_BEST;
  freshet_overlap overlap = FRESHET_OVERLAP_AUTO;
  bool sends_images = false;
  int timeout = 0, ranks_a_node = 0;

  // Collective.
  static HaloSettings from_environment(const Ranks& ranks);
};

// The points that this rank has in common with another. See freshet_neighbour.
struct Neighbour {
  int rank;
  std::vector<int32_t> exports, imports;
};

// The core's own way to the neighbours, past LAMMPS's messages. See freshet_halo.h.
class DirectRoute {
 public:
  DirectRoute(const Ranks& ranks, const HaloSettings& settings);
  DirectRoute(const DirectRoute&) = delete;

  // Collective. Refuses if a route that was asked for does not work.
  void connect(const Ranks& ranks, const std::vector<freshet_engine*>& engines,
               const std::vector<Neighbour>& neighbours);
  freshet_halo_state state() const { return freshet_halo_inspect(halo_.get()); }

 private:
  static int gather(void* route, freshet_message own, freshet_message* all) noexcept;

  std::unique_ptr<freshet_halo, void (*)(freshet_halo*)> halo_{nullptr, freshet_halo_free};
  // During connect().
  const Ranks* ranks_ = nullptr;
  std::vector<std::string> messages_;
  CallbackFailure gather_failure_;
};

}  // namespace freshet_lammps
