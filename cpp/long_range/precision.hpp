// Where Coulomb sums need more than float32.
#pragma once

#include <algorithm>
#include <cmath>

#include "model/model.hpp"

namespace freshet {

// Where one sum's fields make the next one's charges, each multiplies the longest waves by the square of their length,
// and the backward sweep does so again. What it magnifies is the rounding of the charges, which is that of all the
// layers before. So no part of the graph can stay in float32 beyond this length. See docs/reference/accuracy.md.
inline double float32_length(const Model& model) { return model.coulomb_sums.size() > 1 ? 32 : INFINITY; }

// Whether a float32 engine keeps its mesh in doubles: so as not to add to those errors, or since the forces on
// quadrupoles, and on the point charges that stand for a dipole, are small differences of the potential.
inline bool needs_wide_mesh(const Model& model) {
  const auto cancels = [](const auto& entry) { return entry.second.degree > 1 || entry.second.point_charges; };
  return model.coulomb_sums.size() > 1 || std::any_of(model.coulomb_sums.begin(), model.coulomb_sums.end(), cancels);
}

}  // namespace freshet
