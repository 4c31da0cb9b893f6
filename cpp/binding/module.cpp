// freshet._core: the C API for Python. src/freshet/_core.pyi documents it.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>

#include "freshet.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Clock = std::chrono::steady_clock;

constexpr auto kSignalPeriod = std::chrono::milliseconds(50);

py::object exception_class(freshet_status status) {
  const auto own = [](const char* name) -> py::object { return py::module_::import("freshet.errors").attr(name); };
  switch (status) {
    case FRESHET_BAD_ARGUMENT:
      return py::reinterpret_borrow<py::object>(PyExc_ValueError);
    case FRESHET_OUT_OF_MEMORY:
      return py::reinterpret_borrow<py::object>(PyExc_MemoryError);
    case FRESHET_BAD_MODEL:
      return own("ModelError");
    case FRESHET_BAD_STRUCTURE:
      return own("StructureError");
    case FRESHET_BAD_DEVICE:
      return own("DeviceError");
    default:
      return own("FreshetError");
  }
}

// Runs a call of the C API without the GIL, and raises its failure.
template <class Call>
void call_core(Call call) {
  freshet_status status;
  {
    const py::gil_scoped_release released;
    status = call();
  }
  if (status == FRESHET_OK) return;
  // After an interrupt, the signal handler's exception is already set.
  if (status != FRESHET_INTERRUPTED) {
    const char* message = freshet_error();
    const auto text = py::reinterpret_steal<py::object>(PyUnicode_DecodeUTF8(message, std::strlen(message), "replace"));
    if (text) PyErr_SetObject(exception_class(status).ptr(), text.ptr());
  }
  throw py::error_already_set();
}

// Taking the GIL can mean a wait, so handlers run only now and then.
int run_signal_handlers(void* next_time) {
  auto& due = *static_cast<Clock::time_point*>(next_time);
  if (Clock::now() < due) return 0;
  const py::gil_scoped_acquire held;
  due = Clock::now() + kSignalPeriod;
  return PyErr_CheckSignals();
}

struct Model {
  explicit Model(const py::bytes& content) {
    const std::string_view bytes = content;
    freshet_model* model = nullptr;
    call_core([&] { return freshet_model_load(bytes.data(), bytes.size(), &model); });
    handle.reset(model);
  }

  std::vector<int32_t> elements() const {
    const int32_t* numbers;
    const int32_t count = freshet_model_elements(handle.get(), &numbers);
    return {numbers, numbers + count};
  }

  std::unique_ptr<freshet_model, decltype(&freshet_model_free)> handle{nullptr, freshet_model_free};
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
  double energy;
  py::array_t<double> energies, forces, virial;
  std::optional<py::array_t<double>> virials;
};

freshet_backend backend_named(const std::string& name) {
  if (name == "cpu") return FRESHET_CPU;
  if (name == "cuda") return FRESHET_CUDA;
  if (name == "reference") return FRESHET_REFERENCE;
  throw py::value_error("The back end must be 'cpu', 'cuda' or 'reference'.");
}

class Engine {
 public:
  Engine(const Model& model, const std::string& backend, bool float64, bool deterministic, int gpu, int threads,
         const std::vector<std::string>& nvrtc, const std::string& kernel_cache) {
    Options options(float64, deterministic, nvrtc, kernel_cache);
    options.backend = backend_named(backend);
    options.gpu = gpu;
    options.threads = threads;
    freshet_engine* engine = nullptr;
    call_core([&] { return freshet_engine_create(model.handle.get(), &options, &engine); });
    handle_.reset(engine);
    state_ = freshet_engine_inspect(engine);
  }

  Results compute(const Array<int32_t>& numbers, const Array<double>& positions, const Array<double>& cell,
                  const Array<bool>& pbc, bool virials) {
    const py::ssize_t atoms = numbers.size();
    if (numbers.ndim() != 1 || positions.ndim() != 2 || positions.shape(0) != atoms || positions.shape(1) != 3 ||
        cell.size() != 9 || pbc.size() != 3) {
      throw py::value_error("Expected numbers [atoms], positions [atoms, 3], cell [3, 3] and pbc [3].");
    }
    freshet_structure structure{atoms, numbers.data(), positions.data(), {}, {}};
    std::memcpy(structure.cell, cell.data(), sizeof structure.cell);
    std::copy_n(pbc.data(), 3, structure.periodic);

    Results results{0, py::array_t<double>(atoms), py::array_t<double>({atoms, py::ssize_t(3)}), py::array_t<double>(6),
                    std::nullopt};
    if (virials) results.virials.emplace(std::vector<py::ssize_t>{atoms, 6});
    freshet_results raw{0,
                        {},
                        results.energies.mutable_data(),
                        results.forces.mutable_data(),
                        virials ? results.virials->mutable_data() : nullptr};
    freshet_engine_state state;
    call_core([&] {
      const std::lock_guard lock(turn_);
      auto due = Clock::now() + kSignalPeriod;
      const freshet_status status = freshet_engine_compute(handle_.get(), &structure, &raw, run_signal_handlers, &due);
      state = freshet_engine_inspect(handle_.get());
      return status;
    });
    state_ = state;
    results.energy = raw.energy;
    std::copy_n(raw.virial, 6, results.virial.mutable_data());
    return results;
  }

  // As of the latest successful call, so that reading it never waits for another thread's.
  const freshet_engine_state& state() const { return state_; }

 private:
  std::unique_ptr<freshet_engine, decltype(&freshet_engine_free)> handle_{nullptr, freshet_engine_free};
  std::mutex turn_;
  freshet_engine_state state_;
};

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  while (const char* name = freshet_instruction_set(int32_t(names.size()))) names.emplace_back(name);
  return names;
}

std::vector<std::string> gpus() {
  std::vector<std::string> descriptions;
  while (true) {
    const char* description = nullptr;
    call_core([&] { return freshet_gpu(int32_t(descriptions.size()), &description); });
    if (!description) return descriptions;
    descriptions.emplace_back(description);
  }
}

size_t compile_kernels(const Model& model, int architecture, bool float64, bool deterministic,
                       const std::vector<std::string>& nvrtc, const std::string& kernel_cache) {
  const Options options(float64, deterministic, nvrtc, kernel_cache);
  size_t size = 0;
  call_core([&] { return freshet_compile_kernels(model.handle.get(), &options, architecture, &size); });
  return size;
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  py::class_<Model>(module, "Model")
      .def(py::init<const py::bytes&>(), "content"_a)
      .def_property_readonly("cutoff", [](const Model& model) { return freshet_model_cutoff(model.handle.get()); })
      .def_property_readonly("elements", &Model::elements);

  py::class_<Results>(module, "Results")
      .def_readonly("energy", &Results::energy)
      .def_readonly("energies", &Results::energies)
      .def_readonly("forces", &Results::forces)
      .def_readonly("virial", &Results::virial)
      .def_readonly("virials", &Results::virials);

  using Strings = std::vector<std::string>;
  py::class_<Engine>(module, "Engine")
      .def(py::init<const Model&, const std::string&, bool, bool, int, int, const Strings&, const std::string&>(),
           "model"_a, "backend"_a, py::kw_only(), "float64"_a = false, "deterministic"_a = false, "gpu"_a = 0,
           "threads"_a = 0, "nvrtc"_a = Strings(), "kernel_cache"_a = "")
      .def("compute", &Engine::compute, "numbers"_a, "positions"_a, "cell"_a, "pbc"_a, "virials"_a = false)
      .def_property_readonly("description", [](const Engine& engine) { return engine.state().description; })
      .def_property_readonly("threads", [](const Engine& engine) { return engine.state().threads; })
      .def_property_readonly("list_builds", [](const Engine& engine) { return engine.state().list_builds; })
      .def_property_readonly("memory", [](const Engine& engine) { return engine.state().memory; });

  module.def("instruction_sets", instruction_sets);
  module.def("gpus", gpus);
  module.def("compile_kernels", compile_kernels, "model"_a, "architecture"_a, py::kw_only(), "float64"_a = false,
             "deterministic"_a = false, "nvrtc"_a = Strings(), "kernel_cache"_a = "");
}
