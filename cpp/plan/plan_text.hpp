#pragma once

#include <string>

#include "plan/program.hpp"

namespace freshet {

// The passes, steps and buffers of the fastest schedule, for people to read.
std::string plan_text(const Program& program, size_t entry_size);

}  // namespace freshet
