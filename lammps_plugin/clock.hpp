#pragma once

#include <chrono>

namespace freshet_lammps {

inline double seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace freshet_lammps
