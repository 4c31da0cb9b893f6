// freshet._core: the C API for Python. src/freshet/_core.pyi documents it.
#include "batch.hpp"
#include "convolution.hpp"
#include "dynamics.hpp"
#include "engine.hpp"

using namespace freshet::binding;
using namespace pybind11::literals;

namespace {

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

std::string plan(const Model& model, const std::string& backend, bool float64) {
  freshet_options options{};
  options.backend = backend_named(backend);
  options.float64 = float64;
  const char* text = nullptr;
  call_core([&] { return freshet_model_plan(model.handle.get(), &options, &text); });
  return text;
}

size_t compile_kernels(const Model* model, int architecture, bool float64, bool deterministic,
                       const std::vector<std::string>& nvrtc, const std::string& kernel_cache) {
  const Options options(float64, deterministic, nvrtc, kernel_cache);
  size_t size = 0;
  call_core(
      [&] { return freshet_compile_kernels(model ? model->handle.get() : nullptr, &options, architecture, &size); });
  return size;
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  py::class_<Model>(module, "Model")
      .def(py::init<const py::bytes&>(), "content"_a)
      .def(py::init<int>(), py::kw_only(), "descriptor"_a)
      .def_property_readonly("cutoff", [](const Model& model) { return freshet_model_cutoff(model.handle.get()); })
      .def_property_readonly("is_long_range",
                             [](const Model& model) { return freshet_model_is_long_range(model.handle.get()) != 0; })
      .def_property_readonly("float32_length",
                             [](const Model& model) { return freshet_model_float32_length(model.handle.get()); })
      .def("output_width", &Model::output_width, "name"_a)
      .def(
          "for_gradients", [](const Model& model, const std::string& name) { return Model(model, name); }, "name"_a)
      .def("plan", plan, "backend"_a, "float64"_a = false)
      .def_property_readonly("elements", &Model::elements);

  py::class_<Results>(module, "Results")
      .def_readonly("energy", &Results::energy)
      .def_readonly("energies", &Results::energies)
      .def_readonly("forces", &Results::forces)
      .def_readonly("virial", &Results::virial)
      .def_readonly("virials", &Results::virials);

  using Strings = std::vector<std::string>;
  using Models = std::vector<const Model*>;
  py::class_<Engine>(module, "Engine")
      .def(py::init([](const std::variant<const Model*, Models>& model, const std::string& backend, bool float64,
                       bool deterministic, int gpu, int threads, const Strings& nvrtc, const std::string& cache) {
             const Models models = model.index() ? std::get<1>(model) : Models{std::get<0>(model)};
             return std::make_unique<Engine>(models, backend, float64, deterministic, gpu, threads, nvrtc, cache);
           }),
           "model"_a, "backend"_a, py::kw_only(), "float64"_a = false, "deterministic"_a = false, "gpu"_a = 0,
           "threads"_a = 0, "nvrtc"_a = Strings(), "kernel_cache"_a = "")
      .def("compute", &Engine::compute, "numbers"_a, "positions"_a, "cell"_a, "pbc"_a, "virials"_a = false,
           "state"_a = py::none())
      .def("compute_output", &Engine::compute_output, "name"_a, "numbers"_a, "positions"_a, "cell"_a, "pbc"_a,
           "state"_a = py::none())
      .def("output_width", &Engine::output_width, "name"_a)
      .def("read_output", &Engine::read_output, "name"_a, "atoms"_a)
      .def("compute_gradient", &Engine::compute_gradient, "weights"_a, "numbers"_a, "positions"_a, "cell"_a, "pbc"_a,
           "state"_a = py::none())
      .def_property_readonly("description", [](const Engine& engine) { return engine.state().description; })
      .def_property_readonly("threads", [](const Engine& engine) { return engine.state().threads; })
      .def_property_readonly("list_builds", [](const Engine& engine) { return engine.state().list_builds; })
      .def_property_readonly("memory", [](const Engine& engine) { return engine.state().memory; });

  py::class_<Outcome>(module, "Outcome")
      .def_readonly("label", &Outcome::label)
      .def_readonly("error", &Outcome::error)
      .def_readonly("converged", &Outcome::converged)
      .def_readonly("steps", &Outcome::steps)
      .def_readonly("positions", &Outcome::positions)
      .def_readonly("cell", &Outcome::cell)
      .def_readonly("results", &Outcome::results)
      .def_readonly("outputs", &Outcome::outputs)
      .def_readonly("charge", &Outcome::charge)
      .def_readonly("trajectory", &Outcome::trajectory)
      .def("as_tuple", &Outcome::as_tuple);

  py::class_<Batch>(module, "Batch")
      .def(py::init<Engine&, const std::string&, int64_t, double, double, const std::optional<Array<bool>>&, int64_t,
                    bool, bool, bool, const std::vector<std::string>&>(),
           "engine"_a, py::kw_only(), "optimizer"_a = "lbfgs", "steps"_a = 0, "fmax"_a = 0.05, "pressure"_a = 0.0,
           "mask"_a = py::none(), "atoms"_a = 0, "constant_volume"_a = false, "constant_shape"_a = false,
           "trajectories"_a = false, "outputs"_a = std::vector<std::string>(), py::keep_alive<1, 2>())
      .def("add", &Batch::add, "label"_a, "numbers"_a, "positions"_a, "cell"_a, "pbc"_a, "relax_cell"_a = false,
           "fixed"_a = py::none(), "rotations"_a = py::none(), "images"_a = py::none(), "state"_a = py::none(),
           "pressure"_a = 0.0, "single_point"_a = false, "springs"_a = py::none())
      .def("advance", &Batch::advance)
      .def_property_readonly("has_room", [](const Batch& batch) { return batch.state().has_room != 0; })
      .def_property_readonly("atom_steps", [](const Batch& batch) { return batch.state().atom_steps; });

  module.def("compute_committee", &Engine::compute_committee, "engines"_a, "numbers"_a, "positions"_a, "cell"_a,
             "pbc"_a, "virials"_a = false, "state"_a = py::none());
  bind_convolution(module);
  bind_dynamics(module);
  module.def("instruction_sets", instruction_sets);
  module.def("gpus", gpus);
  module.def("compile_kernels", compile_kernels, "model"_a, "architecture"_a, py::kw_only(), "float64"_a = false,
             "deterministic"_a = false, "nvrtc"_a = Strings(), "kernel_cache"_a = "");
}
