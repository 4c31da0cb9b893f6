#include "engine/engine.hpp"

#include <algorithm>
#include <cstring>

#include "support/thread_pool.hpp"

namespace freshet {
namespace {

// The model with the longest cutoff builds the neighbour list for all.
Evaluator mean_of(const Models& models, const freshet_options& options) {
  if (models.empty()) fail(FRESHET_BAD_ARGUMENT, "An engine needs at least one model.");
  const auto longest = std::max_element(models.begin(), models.end(),
                                        [](const auto& a, const auto& b) { return a->cutoff < b->cutoff; });
  Evaluator leader(*longest, options);
  for (auto model = models.begin(); model != models.end(); ++model) {
    if (models.size() > 1 && ((*model)->energy < 0 || (*model)->is_for_gradients))
      fail(FRESHET_BAD_MODEL, "Only models of the energy have a mean.");
    if (model != longest) leader.average_with(Evaluator(*model, options));
  }
  return leader;
}

}  // namespace

Engine::Engine(const Models& models, const freshet_options& options)
    : evaluator_(mean_of(models, options)),
      backend_(options.backend),
      float64_(options.float64),
      gpu_(options.gpu),
      host_threads_(thread_count(options)) {}

void Engine::compute(const freshet_structure& structure, freshet_results& results, const Interrupt& interrupt) {
  check_size(structure.atoms);
  for_structures().set_atoms(structure.numbers, structure.atoms);
  evaluator_.evaluate(structure, {interrupt, nullptr, nullptr}, results);
}

void Engine::compute(const std::vector<Engine*>& committee, const freshet_structure& structure,
                     freshet_results* results, const Interrupt& interrupt) {
  if (committee.empty()) fail(FRESHET_BAD_ARGUMENT, "A committee needs at least one engine.");
  const auto longest = std::max_element(committee.begin(), committee.end(), [](const Engine* a, const Engine* b) {
    return a->evaluator_.model().cutoff < b->evaluator_.model().cutoff;
  });
  Engine& leader = **longest;
  for (const Engine* member : committee) {
    if (member->backend_ != leader.backend_ || member->float64_ != leader.float64_ || member->gpu_ != leader.gpu_ ||
        std::count(committee.begin(), committee.end(), member) > 1) {
      fail(FRESHET_BAD_ARGUMENT, "A committee needs distinct engines with the same back end, precision and device.");
    }
  }
  leader.compute(structure, results[longest - committee.begin()], interrupt);
  for (size_t m = 0; m < committee.size(); ++m) {
    if (committee[m] == &leader) continue;
    committee[m]->for_structures().follow(leader.evaluator_, interrupt, results[m].virials != nullptr);
    committee[m]->evaluator_.deliver(&results[m]);
  }
}

void Engine::compute_output(const freshet_structure& structure, const char* name, double* rows,
                            const Interrupt& interrupt) {
  check_size(structure.atoms);
  domain_.reset();
  evaluator_.set_atoms(structure.numbers, structure.atoms);
  freshet_results unused{};
  evaluator_.evaluate(structure, {interrupt, nullptr, nullptr}, unused);
  evaluator_.read_output(name, structure.atoms, rows);
}

void Engine::compute_gradient(const freshet_structure& structure, const double* weights, double* gradient,
                              const Interrupt& interrupt) {
  if (!evaluator_.model().is_for_gradients) {
    fail(FRESHET_BAD_ARGUMENT, "Gradients need an engine whose model comes from freshet_model_for_gradients.");
  }
  check_size(structure.atoms);
  evaluator_.set_atoms(structure.numbers, structure.atoms);
  freshet_results results{0, {}, nullptr, gradient, nullptr};
  evaluator_.evaluate(structure, {interrupt, weights, nullptr}, results);
  std::transform(gradient, gradient + 3 * structure.atoms, gradient, std::negate());
}

void Engine::set_system(const freshet_system& system) {
  Box box{};
  std::memcpy(&box.cell, system.cell, sizeof box.cell);
  for (int k = 0; k < 3; ++k) box.periodic[k] = system.periodic[k] != 0;
  const auto gather = [call = system.gather, context = system.context](const double* values, size_t count) {
    freshet_gathered all{};
    if (call(context, values, int64_t(count), &all) != 0) fail(FRESHET_INTERRUPTED, "The gather over domains failed.");
    return Gathered{all.values, size_t(all.count), size_t(all.own)};
  };
  evaluator_.set_system({box, system.gather ? AllGather(gather) : nullptr});
}

void Engine::require_energy() const {
  const Model& model = evaluator_.model();
  if (model.energy >= 0 && !model.is_for_gradients) return;
  if (model.output("multipoles")) {
    fail(FRESHET_BAD_MODEL, "The model gives a dipole, but no energy or forces. Use it in the calculator or in ",
         "`evaluate`, on structures from another model.");
  }
  fail(FRESHET_BAD_MODEL, "The model gives descriptors, not an energy. Convert the upstream file again.");
}

Evaluator& Engine::for_outputs() {
  domain_.reset();
  return evaluator_;
}

Evaluator& Engine::for_structures() {
  require_energy();
  domain_.reset();
  return evaluator_;
}

size_t Engine::halo_row_bytes() {
  if (!halo_width_) halo_width_ = widest_halo_row(evaluator_.model());
  return *halo_width_ * (float64_ ? sizeof(double) : sizeof(float));
}

void Engine::set_domain(const freshet_domain& domain) {
  require_energy();
  if (backend_ == FRESHET_REFERENCE)
    fail(FRESHET_BAD_ARGUMENT, "The reference back end can't run a domain. Use 'cpu' or 'cuda'.");
  if (evaluator_.is_mean()) fail(FRESHET_BAD_ARGUMENT, "A mean of several models can't run a domain.");
  if (evaluator_.model().dispersion) {
    fail(FRESHET_BAD_MODEL,
         "Dispersion reaches beyond a domain's ghosts. Take it out with freshet_model_take_dispersion.");
  }
  if (evaluator_.model().charge_and_spin() && !evaluator_.model().default_state.given) {
    fail(FRESHET_BAD_MODEL,
         "The model depends on the total charge and spin, which a domain does not have. State them with ",
         "`freshet convert MODEL --charge Q --spin S -o fixed.freshet`, and use that file.");
  }
  const std::optional<System>& system = evaluator_.system();
  if (evaluator_.model().has_coulomb_sums() && !system) {
    fail(FRESHET_BAD_MODEL, "The model's electrostatics (Coulomb) need the whole system's cell, which this caller ",
         "does not give with freshet_engine_set_system. Use the calculator or freshet.md.");
  }
  if (evaluator_.model().sums_over_structures() && domain.exchange && !(system && system->gather)) {
    fail(FRESHET_BAD_MODEL,
         "The model sums over the whole structure (StructureSum), which can't be done across domains. ",
         "Run it in one process.");
  }
  if (evaluator_.model().routing && domain.exchange && !(system && system->gather)) {
    fail(FRESHET_BAD_MODEL,
         "The model mixes its experts by the whole system's composition, for which this caller gives ",
         "no gather with freshet_engine_set_system. Run it in one process.");
  }
  check_size(domain.points);
  domain_.emplace(domain, float64_ ? sizeof(double) : sizeof(float), halo_);
}

void Engine::compute_domain(const double* positions, freshet_domain_results& results) {
  if (!domain_) fail(FRESHET_BAD_ARGUMENT, "The engine has no domain. Call freshet_engine_set_domain first.");
  if (results.centroid_virials && evaluator_.model().sums_over_structures()) {
    fail(FRESHET_BAD_MODEL, "The model sums over the whole structure (",
         evaluator_.model().has_coulomb_sums() ? "Coulomb" : "StructureSum", "), so it has no centroid virial or ",
         "heat flux. Use a local model for those.");
  }
  domain_->compute(evaluator_, positions, results);
}

}  // namespace freshet
