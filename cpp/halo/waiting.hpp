// Waiting for another process, without a way to be woken by it.
#pragma once

#include <chrono>
#include <optional>
#include <thread>

#include "support/error.hpp"

namespace freshet::halo {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// Another rank does not answer. If that rank has an error of its own, it is the better one to report.
class Silence : public Error {
 public:
  template <class... Parts>
  explicit Silence(const Parts&... parts) : Error(FRESHET_BAD_DEVICE, text(parts...)) {}
};

// Only the set-up has a time limit. In a step, a neighbour may be compiling kernels, or have far more atoms.
class Deadline {
 public:
  Deadline() = default;
  explicit Deadline(Seconds limit) : limit_(limit) {}

  bool is_set() const { return limit_.has_value(); }
  bool has_passed() const { return limit_ && Clock::now() - start_ > *limit_; }
  template <class... Parts>
  void check(const Parts&... awaited) const {
    if (has_passed()) throw Silence(awaited..., " did not answer within ", limit_->count(), " s.");
  }

 private:
  Clock::time_point start_ = Clock::now();
  std::optional<Seconds> limit_;
};

// Polls without a pause for `alert`, and then sleeps between polls, since the other process may need this core.
template <class Done>
void wait_until(Seconds alert, Done done) {
  for (const Clock::time_point start = Clock::now(); !done();) {
    if (Clock::now() - start < alert) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  }
}

}  // namespace freshet::halo
