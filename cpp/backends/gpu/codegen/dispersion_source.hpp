#pragma once

#include "backends/gpu/codegen/source.hpp"

namespace freshet::cuda {

// D3 with no model. It is deterministic, so the virial is summed for each atom alone.
inline std::string dispersion_source(const Dispersion& tables, bool float64) {
  return text(preamble(float64, true), "constexpr bool kZeroDamping = ", tables.zero_damping, ";\n",
              "#include \"backends/gpu/kernels/dispersion_domain.hpp\"\n");
}

}  // namespace freshet::cuda
