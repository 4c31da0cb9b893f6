#include "api/engine_handle.hpp"
#include "api/guarded.hpp"
#include "api/model_handle.hpp"
#include "backends/cpu/instruction_sets.hpp"
#include "backends/gpu/codegen/compiler.hpp"
#include "backends/gpu/codegen/convolution_source.hpp"
#include "backends/gpu/codegen/coulomb_source.hpp"
#include "backends/gpu/codegen/dispersion_source.hpp"
#include "backends/gpu/codegen/motion_source.hpp"
#include "backends/gpu/runtime/driver.hpp"
#include "engine/engine.hpp"
#include "freshet.h"
#include "long_range/precision.hpp"
#include "plan/plan_text.hpp"
#include "simulation/batch.hpp"
#include "simulation/dynamics.hpp"

struct freshet_batch : freshet::Batch {
  using Batch::Batch;
};

struct freshet_dynamics : freshet::Dynamics {
  using Dynamics::Dynamics;
};

using freshet::guarded;

const char* freshet_error(void) { return freshet::latest_error.c_str(); }

const char* freshet_model_fault(void) {
  return freshet::latest_model_fault.empty() ? nullptr : freshet::latest_model_fault.c_str();
}

freshet_status freshet_model_load(const void* content, size_t size, freshet_model** model) {
  return guarded([&] {
    const std::string_view bytes(static_cast<const char*>(content), size);
    *model = new freshet_model{std::make_shared<const freshet::Model>(freshet::load_model(bytes))};
  });
}

freshet_status freshet_model_open(int descriptor, freshet_model** model) {
  return guarded(
      [&] { *model = new freshet_model{std::make_shared<const freshet::Model>(freshet::open_model(descriptor))}; });
}

void freshet_model_free(freshet_model* model) { delete model; }

double freshet_model_cutoff(const freshet_model* model) { return model->model->cutoff; }

int32_t freshet_model_unit_is_assumed(const freshet_model* model) { return model->model->unit_is_assumed; }

int32_t freshet_model_elements(const freshet_model* model, const int32_t** numbers) {
  *numbers = model->model->elements.data();
  return int32_t(model->model->elements.size());
}

int32_t freshet_model_reads_state(const freshet_model* model) {
  return model->model->charge_and_spin() && !model->model->default_state.given;
}

int32_t freshet_model_is_long_range(const freshet_model* model) { return model->model->has_coulomb_sums(); }

double freshet_model_float32_length(const freshet_model* model) { return freshet::float32_length(*model->model); }

int32_t freshet_model_output_width(const freshet_model* model, const char* name) {
  const freshet::NamedOutput* output = model->model->output(name);
  return output ? output->width : 0;
}

freshet_status freshet_model_for_gradients(const freshet_model* model, const char* name, freshet_model** result) {
  return guarded([&] {
    *result = new freshet_model{std::make_shared<const freshet::Model>(freshet::for_gradients(*model->model, name))};
  });
}

int32_t freshet_model_features(const freshet_model* model) { return freshet_model_output_width(model, "features"); }

freshet_status freshet_engine_create(const freshet_model* model, const freshet_options* options,
                                     freshet_engine** engine) {
  return freshet_engine_create_mean(&model, 1, options, engine);
}

freshet_status freshet_engine_create_mean(const freshet_model* const* models, int32_t count,
                                          const freshet_options* options, freshet_engine** engine) {
  return guarded([&] {
    freshet::Models members;
    for (int32_t m = 0; m < count; ++m) members.push_back(models[m]->model);
    *engine = new freshet_engine(members, *options);
  });
}

void freshet_engine_free(freshet_engine* engine) { delete engine; }

freshet_status freshet_engine_compute(freshet_engine* engine, const freshet_structure* structure,
                                      freshet_results* results, freshet_interrupt interrupt, void* context) {
  return guarded([&] { engine->compute(*structure, *results, {interrupt, context}); });
}

freshet_status freshet_committee_compute(freshet_engine* const* engines, int32_t count,
                                         const freshet_structure* structure, freshet_results* results,
                                         freshet_interrupt interrupt, void* context) {
  return guarded([&] {
    const std::vector<freshet::Engine*> committee(engines, engines + (count < 0 ? 0 : count));
    freshet::Engine::compute(committee, *structure, results, {interrupt, context});
  });
}

freshet_status freshet_engine_compute_features(freshet_engine* engine, const freshet_structure* structure,
                                               double* features, freshet_interrupt interrupt, void* context) {
  return freshet_engine_compute_output(engine, structure, "features", features, interrupt, context);
}

freshet_status freshet_engine_compute_output(freshet_engine* engine, const freshet_structure* structure,
                                             const char* name, double* rows, freshet_interrupt interrupt,
                                             void* context) {
  return guarded([&] { engine->compute_output(*structure, name, rows, {interrupt, context}); });
}

freshet_status freshet_engine_read_output(freshet_engine* engine, const char* name, int64_t atoms, double* rows) {
  return guarded([&] { engine->read_output(name, atoms, rows); });
}

freshet_status freshet_engine_compute_gradient(freshet_engine* engine, const freshet_structure* structure,
                                               const double* weights, double* gradient, freshet_interrupt interrupt,
                                               void* context) {
  return guarded([&] { engine->compute_gradient(*structure, weights, gradient, {interrupt, context}); });
}

freshet_status freshet_engine_set_system(freshet_engine* engine, const freshet_system* system) {
  return guarded([&] { engine->set_system(*system); });
}

freshet_status freshet_engine_set_domain(freshet_engine* engine, const freshet_domain* domain) {
  return guarded([&] { engine->set_domain(*domain); });
}

freshet_status freshet_engine_compute_domain(freshet_engine* engine, const double* positions,
                                             freshet_domain_results* results) {
  return guarded([&] { engine->compute_domain(positions, *results); });
}

freshet_engine_state freshet_engine_inspect(const freshet_engine* engine) { return engine->inspect(); }

freshet_status freshet_batch_create(freshet_engine* engine, const freshet_batch_options* options,
                                    freshet_batch** batch) {
  return guarded([&] { *batch = new freshet_batch(*engine, *options); });
}

void freshet_batch_free(freshet_batch* batch) { delete batch; }

freshet_status freshet_batch_add(freshet_batch* batch, const freshet_job* job) {
  return guarded([&] { batch->add(*job); });
}

freshet_status freshet_batch_advance(freshet_batch* batch, const freshet_outcome** outcomes, int64_t* count,
                                     freshet_interrupt interrupt, void* context) {
  return guarded([&] {
    const std::vector<freshet_outcome>& ended = batch->advance({interrupt, context});
    *outcomes = ended.data();
    *count = int64_t(ended.size());
  });
}

freshet_batch_state freshet_batch_inspect(const freshet_batch* batch) { return batch->inspect(); }

freshet_status freshet_dynamics_create(freshet_engine* engine, const freshet_dynamics_options* options,
                                       freshet_dynamics** dynamics) {
  return guarded([&] { *dynamics = new freshet_dynamics(*engine, *options); });
}

void freshet_dynamics_free(freshet_dynamics* dynamics) { delete dynamics; }

freshet_status freshet_dynamics_add(freshet_dynamics* dynamics, const freshet_replica* replica) {
  return guarded([&] { dynamics->add(*replica); });
}

freshet_status freshet_dynamics_run(freshet_dynamics* dynamics, int64_t until, freshet_interrupt interrupt,
                                    void* context) {
  return guarded([&] { dynamics->run(until, {interrupt, context}); });
}

freshet_status freshet_dynamics_read(freshet_dynamics* dynamics, int64_t replica, freshet_frame* frame) {
  return guarded([&] { dynamics->read(replica, *frame); });
}

const char* freshet_instruction_set(int32_t index) {
  for (const freshet::cpu::InstructionSet& set : freshet::cpu::instruction_sets()) {
    if (set.runs_here && index-- == 0) return set.name;
  }
  return nullptr;
}

freshet_status freshet_gpu(int32_t index, const char** description) {
  return guarded([&] {
    thread_local std::string latest;
    *description = nullptr;
    if (index < 0 || index >= freshet::cuda::count_devices()) return;
    latest = freshet::cuda::describe_device(index);
    *description = latest.c_str();
  });
}

freshet_status freshet_model_plan(const freshet_model* model, const freshet_options* options, const char** text) {
  return guarded([&] {
    using namespace freshet;
    constexpr int kHopper = 90;  // no architecture changes the passes
    if (options->backend == FRESHET_REFERENCE) fail(FRESHET_BAD_ARGUMENT, "The reference back end makes no plan.");
    const cpu::InstructionSet& set = cpu::choose_instruction_set();
    const Machine machine = options->backend == FRESHET_CUDA
                                ? cuda::machine(cuda::Variant(*options, kHopper))
                                : cpu::machine(options->float64 ? set.float64.panel : set.float32.panel);
    thread_local std::string latest;
    latest = plan_text(lower(*model->model, machine), options->float64 ? sizeof(double) : sizeof(float));
    *text = latest.c_str();
  });
}

freshet_status freshet_compile_kernels(const freshet_model* model, const freshet_options* options, int32_t architecture,
                                       size_t* size) {
  return guarded([&] {
    // With no model, those of molecular dynamics, which serve all models.
    std::vector<std::string> sources{freshet::cuda::motion_source(false), freshet::cuda::motion_source(true)};
    if (model) {
      const freshet::cuda::Variant variant(*options, architecture);
      const freshet::Program program = freshet::lower(*model->model, freshet::cuda::machine(variant));
      sources = freshet::cuda::all_convolution_sources(program, variant);
      sources.push_back(freshet::cuda::emit(program, variant));
      if (const auto& tables = model->model->dispersion)
        sources.push_back(freshet::cuda::dispersion_source(*tables, variant.float64));
      for (const std::string& source : freshet::cuda::coulomb_sources(*model->model, variant))
        sources.push_back(source);
    }
    *size = 0;
    for (const std::string& binary : freshet::cuda::Compiler(architecture, *options).compile(sources))
      *size += binary.size();
  });
}
