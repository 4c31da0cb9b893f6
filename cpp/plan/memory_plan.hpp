// Chooses between schedules that trade time for memory.
#pragma once

#include <functional>

#include "model/composition.hpp"
#include "plan/schedule.hpp"
#include "plan/weight_memory.hpp"

namespace freshet {

// Less than this is not worth any time, neither to save it nor to ask whether it is free.
constexpr size_t kLittleMemory = size_t(64) << 20;

// All that a back end would hold, in bytes, with only the weights that it needs.
struct Footprint {
  size_t fixed, growing;
  size_t tile = 0;  // grows only until this share of the atoms fills it
  double tile_share = 1;

  size_t total() const { return fixed + growing + tile; }
  double share_that_fits(size_t available) const;
};

class MemoryPlan {
 public:
  // Reads FRESHET_MAX_MEMORY_MB.
  MemoryPlan(const Program& program, size_t entry_size, int padding);

  struct Choice {
    const Schedule* schedule;
    bool tight;          // it fits only if the back end first frees its work arrays
    bool trims_weights;  // and its spare weights too
  };

  // The most that a back end may hold, if it holds this much now.
  size_t available(size_t held, size_t (*free_memory)()) const;

  // The schedule to use if memory is not short. It computes the first layer twice if that saves much, and
  // `may_recompute`.
  const Schedule& preferred(const Composition& composition, bool may_recompute) const;

  // That one, or a leaner one that fits into what the back end holds and what is free. Throws Shortage if none does.
  Choice choose(const Composition& composition, size_t held, WeightBytes weights, size_t (*free_memory)(),
                const std::function<Footprint(const Schedule&)>& footprint, bool may_recompute = true) const;

 private:
  size_t entry_size_, limit_;
  mutable size_t last_available_ = 0;
  Schedule fastest_, recomputing_, leanest_;
};

}  // namespace freshet
