#pragma once

#include <optional>

#include "domain.hpp"

namespace freshet {

// Evaluates whole structures, or one domain of a larger system.
class Engine {
 public:
  Engine(const std::shared_ptr<const Model>& model, const freshet_options& options);

  void compute(const freshet_structure& structure, freshet_results& results, const Interrupt& interrupt);
  void set_domain(const freshet_domain& domain);
  void compute_domain(const double* positions, freshet_domain_results& results);
  freshet_engine_state inspect() const { return evaluator_.inspect(); }

 private:
  Evaluator evaluator_;
  bool is_reference_, float64_;
  std::optional<Domain> domain_;
};

}  // namespace freshet
