// The convolution for training. Arrays come as addresses, so that nothing here links against torch.
#pragma once

#include <array>

#include "engine.hpp"
#include "freshet_convolution.h"

namespace freshet::binding {

class Product {
 public:
  using Blocks = std::vector<std::array<int32_t, 2>>;
  using Path = std::tuple<int32_t, int32_t, int32_t, bool, int32_t, int32_t, Array<double>>;

  Product(const Blocks& inputs, const Blocks& outputs, std::vector<Path> paths, int32_t harmonics, int32_t weights)
      : given_(std::move(paths)), harmonics_(harmonics), weights_(weights) {
    for (const auto& [channels, degree] : inputs) inputs_.push_back({channels, degree});
    for (const auto& [channels, degree] : outputs) outputs_.push_back({channels, degree});
    for (const auto& [input, output, first_harmonic, mixes, first_weight, stride, coupling] : given_) {
      const py::ssize_t components = coupling.ndim() == 3 ? coupling.shape(1) | 1 : 0;
      if (!has_shape(coupling, {2 * inputs_.at(input).degree + 1, components, 2 * outputs_.at(output).degree + 1})) {
        throw py::value_error("A coupling tensor has the wrong shape.");
      }
      paths_.push_back(
          {input, output, first_harmonic, int32_t(components / 2), mixes, first_weight, stride, coupling.data()});
    }
  }

  freshet_product view() const {
    return {int32_t(inputs_.size()),
            int32_t(outputs_.size()),
            int32_t(paths_.size()),
            inputs_.data(),
            outputs_.data(),
            paths_.data(),
            harmonics_,
            weights_};
  }

  size_t compile(int architecture, int shared_bytes, bool float64, const std::vector<std::string>& nvrtc,
                 const std::string& kernel_cache) const {
    const Options options(float64, false, nvrtc, kernel_cache);
    const freshet_product product = view();
    size_t size = 0;
    call_core([&] { return freshet_convolution_compile(&product, &options, architecture, shared_bytes, &size); });
    return size;
  }

 private:
  std::vector<Path> given_;
  std::vector<freshet_block> inputs_, outputs_;
  std::vector<freshet_path> paths_;
  int32_t harmonics_, weights_;
};

class Convolution {
 public:
  // The numbers of edges, senders and receivers, and the addresses of their order and of the stream.
  using Edges = std::array<uintptr_t, 5>;
  using Addresses = std::array<uintptr_t, FRESHET_FACTORS>;

  Convolution(const Product& product, int gpu, bool float64, int threads, const std::vector<std::string>& nvrtc,
              const std::string& kernel_cache) {
    Options options(float64, false, nvrtc, kernel_cache);
    options.backend = gpu < 0 ? FRESHET_CPU : FRESHET_CUDA;
    options.gpu = gpu;
    options.threads = threads;
    const freshet_product view = product.view();
    freshet_convolution* convolution = nullptr;
    call_core([&] { return freshet_convolution_create(&view, &options, &convolution); });
    handle_.reset(convolution);
  }

  void order(const Edges& given, uintptr_t senders, uintptr_t receivers) {
    const freshet_edges edges = edges_of(given);
    call_core([&] {
      return freshet_convolution_order(handle_.get(), &edges, static_cast<int64_t*>(pointer(senders)),
                                       static_cast<int64_t*>(pointer(receivers)));
    });
  }

  // `allocate` returns an object that owns that many 32-bit words, and has data_ptr().
  void derive(const Edges& given, int64_t hidden, const Addresses& factors,
              const std::array<uintptr_t, FRESHET_FACTOR_W>& tangents, const Addresses& results,
              const py::function& allocate) {
    const freshet_edges edges = edges_of(given);
    freshet_derivatives call{hidden, {}, {}, {}};
    std::transform(factors.begin(), factors.end(), call.factors, pointer);
    std::transform(tangents.begin(), tangents.end(), call.tangents, pointer);
    std::transform(results.begin(), results.end(), call.results, pointer);
    const py::object owner = allocate(freshet_convolution_space(handle_.get(), &edges, &call) / sizeof(int32_t));
    void* space = pointer(owner.attr("data_ptr")().cast<uintptr_t>());
    call_core([&] { return freshet_convolution_derive(handle_.get(), &edges, &call, space); });
  }

 private:
  static void* pointer(uintptr_t address) { return reinterpret_cast<void*>(address); }
  static freshet_edges edges_of(const Edges& given) {
    return {int64_t(given[0]), int64_t(given[1]), int64_t(given[2]), pointer(given[3]), pointer(given[4])};
  }

  std::unique_ptr<freshet_convolution, decltype(&freshet_convolution_free)> handle_{nullptr, freshet_convolution_free};
};

inline void bind_convolution(py::module_& module) {
  using namespace pybind11::literals;
  using Strings = std::vector<std::string>;
  py::class_<Product>(module, "Product")
      .def(py::init<const Product::Blocks&, const Product::Blocks&, std::vector<Product::Path>, int32_t, int32_t>(),
           "inputs"_a, "outputs"_a, "paths"_a, "harmonics"_a, "weights"_a)
      .def("compile", &Product::compile, "architecture"_a, "shared_bytes"_a, py::kw_only(), "float64"_a = false,
           "nvrtc"_a = Strings(), "kernel_cache"_a = "");
  py::class_<Convolution>(module, "Convolution")
      .def(py::init<const Product&, int, bool, int, const Strings&, const std::string&>(), "product"_a, py::kw_only(),
           "gpu"_a = -1, "float64"_a = false, "threads"_a = 0, "nvrtc"_a = Strings(), "kernel_cache"_a = "")
      .def("order", &Convolution::order)
      .def("derive", &Convolution::derive);
}

}  // namespace freshet::binding
