#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "calls.hpp"

namespace freshet::binding {

struct Model {
  explicit Model(const py::bytes& content) {
    const std::string_view bytes = content;
    freshet_model* model = nullptr;
    call_core([&] { return freshet_model_load(bytes.data(), bytes.size(), &model); });
    handle.reset(model, freshet_model_free);
  }

  explicit Model(int descriptor) {
    freshet_model* model = nullptr;
    call_core([&] { return freshet_model_open(descriptor, &model); });
    handle.reset(model, freshet_model_free);
  }

  Model(const Model& model, const std::string& output) : differentiated(output) {
    freshet_model* result = nullptr;
    call_core([&] { return freshet_model_for_gradients(model.handle.get(), output.c_str(), &result); });
    handle.reset(result, freshet_model_free);
  }

  int output_width(const std::string& name) const { return freshet_model_output_width(handle.get(), name.c_str()); }

  std::vector<int32_t> elements() const {
    const int32_t* numbers;
    const int32_t count = freshet_model_elements(handle.get(), &numbers);
    return {numbers, numbers + count};
  }

  std::string differentiated;  // the output, if it is a model for gradients
  std::shared_ptr<freshet_model> handle;
};

// Borrows the strings that it is given.
class Options : public freshet_options {
 public:
  Options(bool double_precision, bool same_bits, const std::vector<std::string>& libraries, const std::string& cache)
      : freshet_options{} {
    for (const std::string& library : libraries) libraries_.push_back(library.c_str());
    libraries_.push_back(nullptr);
    float64 = double_precision;
    deterministic = same_bits;
    nvrtc = libraries_.data();
    kernel_cache = cache.empty() ? nullptr : cache.c_str();
  }

 private:
  std::vector<const char*> libraries_;
};

struct Results {
  Results(py::ssize_t atoms, bool with_virials) : energies(atoms), forces(matrix(atoms, 3)), virial(6) {
    if (with_virials) virials = matrix(atoms, 6);
  }

  freshet_results destination() {
    return {0, {}, energies.mutable_data(), forces.mutable_data(), virials ? virials->mutable_data() : nullptr};
  }

  void take_totals(const freshet_results& raw) {
    energy = raw.energy;
    std::copy_n(raw.virial, 6, virial.mutable_data());
  }

  double energy = 0;
  py::array_t<double> energies, forces, virial;
  std::optional<py::array_t<double>> virials;
};

inline freshet_backend backend_named(const std::string& name) {
  if (name == "cpu") return FRESHET_CPU;
  if (name == "cuda") return FRESHET_CUDA;
  if (name == "reference") return FRESHET_REFERENCE;
  throw py::value_error("The back end must be 'cpu', 'cuda' or 'reference'.");
}

class Engine {
 public:
  // The mean of the models.
  Engine(const std::vector<const Model*>& models, const std::string& backend, bool float64, bool deterministic, int gpu,
         int threads, const std::vector<std::string>& nvrtc, const std::string& kernel_cache) {
    std::vector<const freshet_model*> handles;
    for (const Model* model : models) {
      if (!model) throw py::type_error("An engine needs models.");
      handles.push_back(model->handle.get());
      models_.push_back(*model);
    }
    Options options(float64, deterministic, nvrtc, kernel_cache);
    options.backend = backend_named(backend);
    options.gpu = gpu;
    options.threads = threads;
    freshet_engine* engine = nullptr;
    call_core([&] { return freshet_engine_create_mean(handles.data(), int32_t(handles.size()), &options, &engine); });
    handle_.reset(engine);
    state_ = freshet_engine_inspect(engine);
  }

  Results compute(const Array<int32_t>& numbers, const Array<double>& positions, const Array<double>& cell,
                  const Array<bool>& pbc, bool virials, const py::object& state) {
    const freshet_structure structure = structure_of(numbers, positions, cell, pbc, state);
    Results results(structure.atoms, virials);
    freshet_results raw = results.destination();
    take_turn([&](freshet_interrupt interrupt, void* context) {
      return freshet_engine_compute(handle(), &structure, &raw, interrupt, context);
    });
    results.take_totals(raw);
    return results;
  }

  static std::vector<Results> compute_committee(const std::vector<Engine*>& engines, const Array<int32_t>& numbers,
                                                const Array<double>& positions, const Array<double>& cell,
                                                const Array<bool>& pbc, bool virials, const py::object& state) {
    const freshet_structure structure = structure_of(numbers, positions, cell, pbc, state);
    std::vector<Results> results;
    std::vector<freshet_results> raw;
    std::vector<freshet_engine*> handles;
    for (const Engine* engine : engines) {
      if (!engine) throw py::type_error("A committee's members must be engines.");
      raw.push_back(results.emplace_back(structure.atoms, virials).destination());
      handles.push_back(engine->handle());
    }
    std::vector<freshet_engine_state> states;
    call_core([&] {
      // In the order of their addresses, so that two committees never wait for each other.
      std::vector<std::unique_lock<std::mutex>> locks;
      for (Engine* engine : std::set(engines.begin(), engines.end())) locks.emplace_back(engine->turn_);
      auto due = Clock::now() + kSignalPeriod;
      const freshet_status status = freshet_committee_compute(handles.data(), int32_t(handles.size()), &structure,
                                                              raw.data(), run_signal_handlers, &due);
      for (const freshet_engine* handle : handles) states.push_back(freshet_engine_inspect(handle));
      return status;
    });
    for (size_t m = 0; m < engines.size(); ++m) {
      results[m].take_totals(raw[m]);
      engines[m]->state_ = states[m];
    }
    return results;
  }

  py::array_t<double> compute_output(const std::string& name, const Array<int32_t>& numbers,
                                     const Array<double>& positions, const Array<double>& cell, const Array<bool>& pbc,
                                     const py::object& state) {
    const freshet_structure structure = structure_of(numbers, positions, cell, pbc, state);
    py::array_t<double> output = matrix(structure.atoms, model().output_width(name));
    double* rows = output.mutable_data();
    take_turn([&](freshet_interrupt interrupt, void* context) {
      return freshet_engine_compute_output(handle(), &structure, name.c_str(), rows, interrupt, context);
    });
    return output;
  }

  py::array_t<double> read_output(const std::string& name, int64_t atoms) {
    py::array_t<double> output = matrix(atoms, model().output_width(name));
    double* rows = output.mutable_data();
    take_turn(
        [&](freshet_interrupt, void*) { return freshet_engine_read_output(handle(), name.c_str(), atoms, rows); });
    return output;
  }

  py::array_t<double> compute_gradient(const Array<double>& weights, const Array<int32_t>& numbers,
                                       const Array<double>& positions, const Array<double>& cell,
                                       const Array<bool>& pbc, const py::object& state) {
    const freshet_structure structure = structure_of(numbers, positions, cell, pbc, state);
    if (weights.size() != structure.atoms * output_width(model().differentiated)) {
      throw py::value_error("The weights need a row of the output's width for each atom.");
    }
    py::array_t<double> gradient = matrix(structure.atoms, 3);
    const double* given = weights.data();
    double* rows = gradient.mutable_data();
    take_turn([&](freshet_interrupt interrupt, void* context) {
      return freshet_engine_compute_gradient(handle(), &structure, given, rows, interrupt, context);
    });
    return gradient;
  }

  const Model& model() const { return models_.back(); }

  // 0 unless all of the models have it alike.
  int output_width(const std::string& name) const {
    const int width = model().output_width(name);
    const auto agrees = [&](const Model& each) { return each.output_width(name) == width; };
    return std::all_of(models_.begin(), models_.end(), agrees) ? width : 0;
  }

  // Runs call(interrupt, context) without the GIL, when no other thread uses the engine.
  template <class Call>
  void take_turn(Call call) {
    freshet_engine_state state;
    call_core([&] {
      const std::lock_guard lock(turn_);
      auto due = Clock::now() + kSignalPeriod;
      const freshet_status status = call(run_signal_handlers, &due);
      state = freshet_engine_inspect(handle());
      return status;
    });
    state_ = state;
  }

  freshet_engine* handle() const { return handle_.get(); }

  // As of the latest successful call, so that reading it never waits for another thread's.
  const freshet_engine_state& state() const { return state_; }

 private:
  std::unique_ptr<freshet_engine, decltype(&freshet_engine_free)> handle_{nullptr, freshet_engine_free};
  std::vector<Model> models_;
  std::mutex turn_;
  freshet_engine_state state_;
};

}  // namespace freshet::binding
