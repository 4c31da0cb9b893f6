#pragma once

#include "engine/evaluator.hpp"

namespace freshet {

// One process's part of a larger system. See freshet_domain.
class Domain {
 public:
  Domain(const freshet_domain& domain, size_t entry_size);

  void compute(Evaluator& evaluator, const double* positions, freshet_domain_results& results);

 private:
  Points points_;
  Exchange exchange_;  // empty if there is no other domain
  size_t entry_size_;
  // What the evaluator holds: our points, or their unfolded form for centroid virials.
  enum class Held { nothing, points, unfolded } held_ = Held::nothing;
};

}  // namespace freshet
