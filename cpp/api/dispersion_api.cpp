#include "api/guarded.hpp"
#include "api/model_handle.hpp"
#include "engine/dispersion_engine.hpp"
#include "freshet_dispersion.h"

using namespace freshet;

struct freshet_dispersion {
  std::shared_ptr<const DispersionTerm> term;
};

struct freshet_dispersion_engine : DispersionEngine {
  using DispersionEngine::DispersionEngine;
};

freshet_status freshet_model_take_dispersion(freshet_model* model, freshet_dispersion** dispersion) {
  return guarded([&] {
    *dispersion = nullptr;
    if (!model->model->dispersion) return;
    const auto rest = std::make_shared<Model>(*model->model);
    DispersionTerm term{std::move(*rest->dispersion), rest->elements, rest->cutoff};
    rest->dispersion.reset();
    *dispersion = new freshet_dispersion{std::make_shared<const DispersionTerm>(std::move(term))};
    model->model = rest;
  });
}

void freshet_dispersion_free(freshet_dispersion* dispersion) { delete dispersion; }

double freshet_dispersion_cutoff(const freshet_dispersion* dispersion) {
  return std::max(dispersion->term->tables.cutoff, dispersion->term->tables.coordination_cutoff);
}

int32_t freshet_dispersion_equal(const freshet_dispersion* first, const freshet_dispersion* second) {
  return first->term->agrees_with(*second->term);
}

freshet_status freshet_dispersion_engine_create(const freshet_dispersion* dispersion, const freshet_options* options,
                                                freshet_dispersion_engine** engine) {
  return guarded([&] { *engine = new freshet_dispersion_engine(dispersion->term, *options); });
}

void freshet_dispersion_engine_free(freshet_dispersion_engine* engine) { delete engine; }

freshet_status freshet_dispersion_engine_compute(freshet_dispersion_engine* engine,
                                                 const freshet_dispersion_domain* domain,
                                                 freshet_domain_results* results) {
  return guarded([&] { engine->compute(*domain, *results); });
}

int64_t freshet_dispersion_engine_memory(const freshet_dispersion_engine* engine) { return int64_t(engine->memory()); }
