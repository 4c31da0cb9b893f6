// Merges steps that would only pass a wide value through memory.
#pragma once

#include "plan/program.hpp"

namespace freshet {

// Where MACE divides by its density just before a contraction, the contraction's kernel divides. Each panel of its
// channels then writes a part of the density's adjoint, and the density's kernel adds those up.
void fuse_divisions(Program& program);

}  // namespace freshet
