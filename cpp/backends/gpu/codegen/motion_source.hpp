#pragma once

#include "backends/gpu/codegen/source.hpp"

namespace freshet::cuda {

// The solver for fixed bonds takes long to compile and needs many registers, so other runs go without it.
inline std::string motion_source(bool with_bonds) {
  return text(preamble(true, false), "constexpr bool kWithBonds = ", with_bonds,
              ";\n#include \"backends/gpu/kernels/motion.hpp\"\n");
}

}  // namespace freshet::cuda
