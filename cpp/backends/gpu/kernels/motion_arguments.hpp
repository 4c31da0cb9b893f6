// What the host and the kernels of molecular dynamics must agree on.
#pragma once

#include "math/motion_state.hpp"
#include "math/placement.hpp"

namespace freshet::cuda {

constexpr int kMotionThreads = 256;

// Steps are queued ahead of the host. Those after one that needs the host must change nothing.
struct StepLimits {
  Offset until;
  Offset last_round;  // see Replica::rounds
};

struct ResidentMotion {
  Motion motion;
  StepLimits* limits;
  const Grid* grids;
  Listing* listings;
  // As the list's kernels read them.
  Cell* cells;
  double* positions;
};

}  // namespace freshet::cuda
