// Writes a program's GPU source. Only numbers from the model reach it, never text. The source holds no weights, so
// it serves any elements, and any model of the same shape.
#pragma once

#include <string>

#include "plan/program.hpp"

namespace freshet::cuda {

Machine machine(bool float64);

std::string emit(const Program& program, bool float64);

// Every kernel but a map has two functions of its own. Each takes Operands, and gives every atom `slices` warps.
std::string function_name(int kernel, bool backward);
int slices(const Kernel& kernel, bool float64);

}  // namespace freshet::cuda
