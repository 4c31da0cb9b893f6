#pragma once

#include "support/error.hpp"

namespace freshet {

// The caller's way to stop a computation. Only the calling thread may poll it.
struct Interrupt {
  freshet_interrupt callback = nullptr;
  void* context = nullptr;

  void poll() const {
    if (callback && callback(context)) fail(FRESHET_INTERRUPTED, "The computation was interrupted.");
  }
};

}  // namespace freshet
