#include "engine.hpp"

#include "thread_pool.hpp"

namespace freshet {

Engine::Engine(const std::shared_ptr<const Model>& model, const freshet_options& options)
    : evaluator_(model, options),
      is_reference_(options.backend == FRESHET_REFERENCE),
      float64_(options.float64),
      host_threads_(thread_count(options)) {}

void Engine::compute(const freshet_structure& structure, freshet_results& results, const Interrupt& interrupt) {
  check_size(structure.atoms);
  for_structures().set_atoms(structure.numbers, structure.atoms);
  evaluator_.evaluate(structure, {interrupt, nullptr, nullptr}, results);
}

Evaluator& Engine::for_structures() {
  domain_.reset();
  return evaluator_;
}

void Engine::set_domain(const freshet_domain& domain) {
  if (is_reference_) fail(FRESHET_BAD_ARGUMENT, "The reference back end can't run a domain. Use 'cpu' or 'cuda'.");
  if (evaluator_.model().dispersion) {
    fail(FRESHET_BAD_MODEL, "Dispersion reaches beyond a domain's ghosts. Leave it out, and overlay LAMMPS's own.");
  }
  check_size(domain.points);
  domain_.emplace(domain, float64_ ? sizeof(double) : sizeof(float));
}

void Engine::compute_domain(const double* positions, freshet_domain_results& results) {
  if (!domain_) fail(FRESHET_BAD_ARGUMENT, "The engine has no domain. Call freshet_engine_set_domain first.");
  domain_->compute(evaluator_, positions, results);
}

}  // namespace freshet
