#pragma once

#include <exception>
#include <utility>

namespace freshet_lammps {

// LAMMPS may throw within a callback of the core, and no exception may cross the C API. This keeps it meanwhile.
class CallbackFailure {
 public:
  // The callback's answer: that of `body`, or non-zero if it throws.
  template <class Body>
  int guard(Body body) noexcept {
    try {
      return body();
    } catch (...) {
      exception_ = std::current_exception();
      return 1;
    }
  }

  explicit operator bool() const { return bool(exception_); }
  // Throws what was kept, if anything.
  void rethrow() {
    if (exception_) std::rethrow_exception(std::exchange(exception_, nullptr));
  }

 private:
  std::exception_ptr exception_;
};

}  // namespace freshet_lammps
