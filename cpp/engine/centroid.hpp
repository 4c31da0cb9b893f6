// The centroid virials W_p = sum_i (r_p - r_i) (x) dU_i/dr_p, which the heat flux needs.
//
// With message passing, U_i depends on atoms that are not i's neighbours, so no sum over edges gives W. But the
// forces of the energy sum_i x_i U_i are -sum_i x_i dU_i/dr_p, so one more evaluation for each axis x does. For that,
// every periodic image needs its own x, and so its own row.
#pragma once

#include "engine/evaluator.hpp"

namespace freshet {

// The same points, with every ghost an import, and the owned atoms that have images among the exports.
Points unfold(const Points& points);

// The evaluator holds unfold(points). `exchange` is that of `points`, and T the type of its entries.
template <class T>
void evaluate_with_centroid_virials(Evaluator& evaluator, const Points& points, const freshet_structure& cluster,
                                    const Exchange& exchange, freshet_domain_results& results);

}  // namespace freshet
