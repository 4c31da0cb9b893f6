#pragma once

#include "engine/halo_exchange.hpp"

namespace freshet {

// One process's part of a larger system. See freshet_domain.
class Domain {
 public:
  // `halo` may be null.
  Domain(const freshet_domain& domain, size_t entry_size, const std::shared_ptr<halo::Halo>& halo);

  void compute(Evaluator& evaluator, const double* positions, freshet_domain_results& results);

 private:
  void evaluate(Evaluator& evaluator, const double* positions, freshet_domain_results& results);

  Points points_;
  std::unique_ptr<HaloExchange> direct_;  // if it has a direct route
  Exchange exchange_;                     // empty if there is no other domain
  size_t entry_size_;
  // What the evaluator holds: our points, or their unfolded form for centroid virials.
  enum class Held { nothing, points, unfolded } held_ = Held::nothing;
};

}  // namespace freshet
