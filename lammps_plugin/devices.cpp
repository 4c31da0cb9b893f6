#include "devices.hpp"

#include <algorithm>

#include "folders.hpp"
#include "node_share.hpp"
#include "refusal.hpp"
#include "wheels.hpp"

namespace freshet_lammps {
namespace {

Engine create_on_gpu(const freshet_model* model, freshet_options& options, int gpu) {
  options.backend = FRESHET_CUDA;
  options.gpu = gpu;
  return create_engine(model, options);
}

int count_gpus() {
  for (int count = 0;; ++count) {
    const char* description;
    if (freshet_gpu(count, &description) != FRESHET_OK) refuse(freshet_error());
    if (!description) return count;
  }
}

// Whether the system has a GPU although CUDA lists none, as in a container without libcuda.
bool gpu_lacks_driver() { return !std::getenv("CUDA_VISIBLE_DEVICES") && access("/dev/nvidia0", R_OK | W_OK) == 0; }

// Starts at this rank's own GPU. `trouble` is why the first one that was passed over can't be used.
Engine first_working_gpu(const freshet_model* model, freshet_options& options, int place, std::string& trouble) {
  int count = 0;
  try {
    count = std::max(count_gpus(), int(gpu_lacks_driver()));
  } catch (const Refusal& refusal) {
    trouble = text("The GPU is present but can't be used: ", refusal.what());
  }
  for (int attempt = 0; attempt < count; ++attempt) {
    const int gpu = (place + attempt) % count;
    try {
      return create_on_gpu(model, options, gpu);
    } catch (const Refusal& refusal) {
      if (trouble.empty()) trouble = text("GPU ", gpu, " is present but can't be used: ", refusal.what());
    }
  }
  return nullptr;
}

}  // namespace

void create_with(freshet_options options, const std::function<freshet_status(const freshet_options*)>& create) {
  const FilesInWheels libraries({"nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "nvidia/cu13/lib/libnvrtc.so.13"});
  const std::string cache = cache_folder("kernels");
  options.nvrtc = libraries.list();
  options.kernel_cache = cache.c_str();
  if (create(&options) != FRESHET_OK) refuse(freshet_error());
}

Engine create_engine(const freshet_model* model, const freshet_options& options) {
  freshet_engine* engine;
  create_with(options, [&](const freshet_options* all) { return freshet_engine_create(model, all, &engine); });
  return Engine(engine);
}

Engine make_engine(const freshet_model* model, const EngineSettings& settings, bool float64, const Ranks& ranks,
                   std::vector<std::string>& warnings, freshet_options& options) {
  const NodeShare share = share_node(ranks);
  options = {};
  options.float64 = float64;
  // Zero leaves the count to the core, which reads this variable.
  options.threads = settings.threads.value_or(std::atoi(environment("OMP_NUM_THREADS").c_str()) > 0 ? 0 : share.cores);

  Engine engine;
  if (settings.device == Device::kAuto) {
    std::string trouble;
    engine = first_working_gpu(model, options, share.place, trouble);
    trouble = ranks.first_message(trouble);
    const std::vector<std::string> kinds = ranks.gather(engine ? "gpu" : "");
    const size_t without = std::count(kinds.begin(), kinds.end(), "");
    if (without > 0 && without < kinds.size()) {
      trouble = text(without, " of ", kinds.size(), " ranks have no working GPU, so all use the CPU. ", trouble);
    }
    if (!trouble.empty()) warnings.push_back(trouble + " To run on the CPU without this warning, add `device cpu`.");
    if (without == 0) return engine;
    engine.reset();
    options.backend = FRESHET_CPU;
  }
  ranks.all_or_none([&] {
    engine = settings.device == Device::kCuda
                 ? create_on_gpu(model, options, settings.gpu.value_or(share.place % std::max(count_gpus(), 1)))
                 : create_engine(model, options);
  });
  return engine;
}

}  // namespace freshet_lammps
