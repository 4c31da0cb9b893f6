// Writes a program's GPU source. Only numbers from the model reach it, never text. The source holds no weights, so
// it serves any elements, and any model of the same shape.
#pragma once

#include <string>

#include "freshet.h"
#include "plan/program.hpp"

namespace freshet::cuda {

struct Variant {
  bool float64, deterministic;

  explicit Variant(const freshet_options& options) : float64(options.float64), deterministic(options.deterministic) {}
};

Machine machine(const Variant& variant);

std::string emit(const Program& program, const Variant& variant);

// Every kernel but a map has two functions of its own. Each takes Operands, and gives every atom `slices` warps.
std::string function_name(const Program& program, int kernel, bool backward);
int slices(const Kernel& kernel, bool backward, const Variant& variant);

}  // namespace freshet::cuda
