#pragma once

#include "model/model.hpp"

namespace freshet {

// Whether a float32 engine keeps its mesh in doubles. Where one sum's fields make the next one's charges, each
// multiplies the rounding errors of the longest waves by the square of their length.
inline bool needs_wide_mesh(const Model& model) { return model.coulomb_sums.size() > 1; }

}  // namespace freshet
