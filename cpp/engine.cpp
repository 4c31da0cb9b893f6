#include "engine.hpp"

#include <algorithm>

namespace freshet {
namespace {

void check_size(int64_t atoms) {
  if (atoms < 0 || atoms > (1 << 30)) {
    fail(FRESHET_BAD_STRUCTURE, "One engine can hold 0 to ", 1 << 30, " atoms, not ", atoms, ".");
  }
}

}  // namespace

Engine::Engine(const std::shared_ptr<const Model>& model, const freshet_options& options)
    : evaluator_(model, options), is_reference_(options.backend == FRESHET_REFERENCE), float64_(options.float64) {}

void Engine::compute(const freshet_structure& structure, freshet_results& results, const Interrupt& interrupt) {
  check_size(structure.atoms);
  domain_.reset();
  const Points& known = evaluator_.points();
  const int32_t *begin = structure.numbers, *end = begin + structure.atoms;
  if (!known.labels.empty() || !std::equal(known.numbers.begin(), known.numbers.end(), begin, end)) {
    evaluator_.set_points({int(structure.atoms), {begin, end}, {}, {}, {}});
  }
  evaluator_.evaluate(structure, {interrupt, nullptr, nullptr}, results);
}

void Engine::set_domain(const freshet_domain& domain) {
  if (is_reference_) fail(FRESHET_BAD_ARGUMENT, "The reference back end can't run a domain. Use 'cpu' or 'cuda'.");
  check_size(domain.points);
  domain_.emplace(domain, float64_ ? sizeof(double) : sizeof(float));
}

void Engine::compute_domain(const double* positions, freshet_domain_results& results) {
  if (!domain_) fail(FRESHET_BAD_ARGUMENT, "The engine has no domain. Call freshet_engine_set_domain first.");
  domain_->compute(evaluator_, positions, results);
}

}  // namespace freshet
