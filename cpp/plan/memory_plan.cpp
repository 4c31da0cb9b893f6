#include "plan/memory_plan.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "support/error.hpp"

namespace freshet {
namespace {

size_t memory_limit() {
  const char* setting = std::getenv("FRESHET_MAX_MEMORY_MB");
  if (!setting || !*setting) return SIZE_MAX;
  char* end = nullptr;
  const long long megabytes = std::strtoll(setting, &end, 10);
  if (*end || megabytes < 1 || megabytes > 1'000'000'000) {
    fail(FRESHET_BAD_ARGUMENT, "FRESHET_MAX_MEMORY_MB is '", setting,
         "'. Give a whole number of megabytes, or unset it.");
  }
  return size_t(megabytes) * 1'000'000;
}

}  // namespace

double Footprint::share_that_fits(size_t available) const {
  const double room = double(available - std::min(available, fixed));
  const auto without_headroom = [](double bytes) { return std::max(bytes * 16 / 17, bytes - 4.0 * kLittleMemory); };
  const double with_full_tile = without_headroom(room - tile) / growing;
  return with_full_tile >= tile_share ? with_full_tile : without_headroom(room) / (growing + tile / tile_share);
}

MemoryPlan::MemoryPlan(const Program& program, size_t entry_size, int padding)
    : entry_size_(entry_size),
      limit_(memory_limit()),
      fastest_(make_schedule(program, {false, false}, padding)),
      recomputing_(make_schedule(program, {true, false}, padding)),
      leanest_(std::min({fastest_, make_schedule(program, {false, true}, padding), recomputing_,
                         make_schedule(program, {true, true}, padding)},
                        [](const Schedule& a, const Schedule& b) { return a.whole_width < b.whole_width; })) {}

size_t MemoryPlan::available(size_t held, size_t (*free_memory)()) const {
  return std::min(held + free_memory(), limit_);
}

const Schedule& MemoryPlan::preferred(const Composition& composition, bool may_recompute) const {
  const int saved = fastest_.whole_width - recomputing_.whole_width;
  const bool saves_much = 4 * saved > fastest_.whole_width && saved * entry_size_ * composition.rows > kLittleMemory;
  return saves_much && may_recompute ? recomputing_ : fastest_;
}

MemoryPlan::Choice MemoryPlan::choose(const Composition& composition, size_t held, WeightBytes weights,
                                      size_t (*free_memory)(),
                                      const std::function<Footprint(const Schedule&)>& footprint,
                                      bool may_recompute) const {
  const Schedule* schedule = &preferred(composition, may_recompute);
  if (footprint(*schedule).total() < weights.needed + kLittleMemory && limit_ == SIZE_MAX)
    return {schedule, false, false};

  // A domain comes here with each list, at nearly its last size, and asking for free memory can take milliseconds.
  const size_t wanted = footprint(*schedule).total();
  if (composition.is_domain && wanted < held + kLittleMemory && wanted + held < last_available_ / 2)
    return {schedule, false, false};

  const size_t available = last_available_ = this->available(held, free_memory);
  if (footprint(*schedule).total() > available) {
    const bool saves = recomputing_.whole_width < fastest_.whole_width;
    schedule = !composition.is_domain ? &leanest_ : saves ? &recomputing_ : &fastest_;
  }
  const Footprint needed = footprint(*schedule);
  if (needed.total() > available) throw Shortage{needed.total(), available, needed.share_that_fits(available)};
  return {schedule, needed.total() + held > available, needed.total() + weights.spare > available};
}

}  // namespace freshet
