#include "backend.hpp"

#include <algorithm>
#include <cstring>

#include "cuda/compiler.hpp"
#include "cuda/device_halo.hpp"
#include "cuda/device_list.hpp"
#include "cuda/emitter.hpp"
#include "cuda/launcher.hpp"
#include "plan/schedule.hpp"
#include "plan/weights.hpp"

namespace freshet {
namespace cuda {
namespace {

// Enough atoms to fill a large GPU with each kernel.
constexpr int kTileRuns = 128;
// The host waits for the GPU after this many tiles, so that an interrupt finds little work queued.
constexpr int kTilesBetweenPolls = 16;
constexpr int kOldestArchitecture = 70;
constexpr size_t kCellSize = 9, kTotalsSize = sizeof(Totals) / sizeof(double);

// Everything that lives on the device. It is used and destroyed only while its context is current.
template <class T>
class Runner {
 public:
  Runner(const Program& program, const std::string& binary)
      : program_(program), module_(binary), launcher_(program, sizeof(T) == 8, module_, stream_) {}

  void set_atoms(const Composition& composition) {
    stream_.wait();
    forget_replay();
    if (composition.elements != packed_elements_) {
      packed_elements_.clear();
      const PackedWeights<T> weights = pack_weights<T>(program_, composition.elements);
      stream_.assign(reals_, weights.reals);
      stream_.assign(spans_, weights.spans);
      weight_index_ = weights.index;
      packed_elements_ = composition.elements;
    }
    owned_ = composition.owned;
    rows_ = composition.rows;
    points_ = composition.species.size();
    schedule_ = make_schedule(program_, rows_, sizeof(T), 0);
    runs_ = cut_into_runs(composition.species, owned_, kMapRows);
    tile_rows_ = std::min(owned_, kTileRuns * kMapRows);
    arrays_.whole.grow(rows_ * schedule_.whole_width);
    arrays_.tile.grow(tile_rows_ * schedule_.tile_width);
    arrays_.geometry.grow(kCellSize + 3 * points_);
    arrays_.staged_geometry.grow(kCellSize + 3 * points_);
    arrays_.halo.set_atoms(stream_, composition);
    stream_.assign(arrays_.species, composition.species);
    stream_.assign(arrays_.originals, composition.originals);
    stream_.assign(arrays_.runs, runs_);
  }

  void build_list(const Geometry& geometry) {
    stage(geometry);
    upload_geometry();
    if (arrays_.list.build(module_, stream_, geometry.grid(), int(points_), owned_, arrays_.geometry.data() + kCellSize,
                           arrays_.species.data())) {
      forget_replay();
    }
  }

  void evaluate(const Geometry& geometry, const Request& request, Output& output) {
    const size_t size = kTotalsSize + output.energies.size() + output.forces.size() + output.virials.size();
    if (size != result_size_) forget_replay();
    result_size_ = size;
    arrays_.results.grow(size);
    arrays_.staged_results.grow(size);
    stage(geometry);
    // Launches cost as much as a small system's work. Recording them pays from the second call on the same atoms.
    const bool with_virials = !output.virials.empty();
    const bool replayable = runs_.size() <= kTileRuns && !request.seeds && !request.exchange;
    if (replayable && repeated_) {
      if (!replay_) replay_ = stream_.record([&] { enqueue(request, with_virials); });
      stream_.play(replay_);
    } else {
      enqueue(request, with_virials);
    }
    repeated_ = true;
    stream_.wait();
    deliver(output);
  }

  void release() {
    forget_replay();
    arrays_ = Arrays();
  }

  size_t memory() const {
    return reals_.bytes() + arrays_.list.memory() + arrays_.whole.bytes() + arrays_.tile.bytes() +
           arrays_.geometry.bytes() + arrays_.results.bytes() + arrays_.species.bytes() + arrays_.originals.bytes() +
           arrays_.seeds.bytes() + arrays_.runs.bytes() + arrays_.halo.memory();
  }

 private:
  struct Arrays {
    DeviceList<T> list;
    DeviceHalo<T> halo;
    DeviceArray<T> whole, tile;
    DeviceArray<double> geometry, seeds, results;
    PinnedArray<double> staged_geometry, staged_results;
    DeviceArray<int> species, originals;
    DeviceArray<Run> runs;
  };

  void forget_replay() {
    replay_.reset();
    repeated_ = false;
  }

  void stage(const Geometry& geometry) {
    std::memcpy(arrays_.staged_geometry.data(), &geometry.cell(), sizeof(Cell));
    std::copy_n(geometry.positions(), 3 * points_, arrays_.staged_geometry.data() + kCellSize);
  }

  void upload_geometry() {
    stream_.upload(arrays_.geometry.data(), arrays_.staged_geometry.data(), kCellSize + 3 * points_);
  }

  Arenas<T> arenas() const { return {arrays_.whole.data(), arrays_.tile.data(), rows_, tile_rows_}; }

  Rows<T> whole_rows(int buffer) const { return arenas().rows(schedule_.buffers[buffer], 0); }

  // A whole step, from staged positions to staged results. With one tile and no exchange, it never waits.
  void enqueue(const Request& request, bool with_virials) {
    const Extent by_warp{blocks_for(owned_, kBlockWarps)};
    const Edges<T> edges = arrays_.list.edges();
    double* results = arrays_.results.data();
    upload_geometry();
    if (request.seeds) {
      arrays_.seeds.grow(owned_);
      stream_.upload(arrays_.seeds.data(), request.seeds, owned_);
    }
    stream_.clear(results, result_size_);
    stream_.launch(module_["find_edges"], by_warp, kBlockThreads, owned_, arrays_.geometry.data(),
                   program_.model->cutoff, arrays_.list.neighbours(), arrays_.originals.data(), edges, results);
    int tiles = 0;
    for (const Pass& pass : schedule_.passes) {
      for (const int buffer : pass.cleared) stream_.clear(whole_rows(buffer).data, rows_ * whole_rows(buffer).stride);
      exchange(pass.received, FRESHET_FEATURES, request);
      for (size_t first = 0, left = blocks_for(runs_.size(), kTileRuns); left > 0; --left) {
        const size_t count = (runs_.size() - first) / left;
        enqueue_tile(pass, first, count, request.seeds ? arrays_.seeds.data() : nullptr);
        first += count;
        if (left > 1 && ++tiles % kTilesBetweenPolls == 0) {
          stream_.wait();
          request.interrupt.poll();
        }
      }
      exchange(pass.returned, FRESHET_ADJOINTS, request);
    }
    stream_.launch(module_["collect_results"], by_warp, kBlockThreads, owned_, int(rows_), edges,
                   whole_rows(program_.energy), results, with_virials);
    stream_.download(arrays_.staged_results.data(), results, result_size_);
  }

  void exchange(const std::vector<int>& buffers, freshet_direction direction, const Request& request) {
    if (!request.exchange) return;
    for (const int buffer : buffers) {
      arrays_.halo.exchange(module_, stream_, program_, buffer, whole_rows(buffer), direction, request.exchange);
    }
  }

  void enqueue_tile(const Pass& pass, size_t first_run, size_t run_count, const double* seeds) {
    const Run& last = runs_[first_run + run_count - 1];
    Operands<T> operands{};
    operands.first = runs_[first_run].first;
    operands.count = last.first + last.count - operands.first;
    operands.species = arrays_.species.data();
    operands.seeds = seeds;
    operands.edges = arrays_.list.edges();
    for (const Step& step : pass.steps) {
      arenas().bind(schedule_, step, operands);
      weight_index_.bind(step.kernel, reals_.data(), spans_.data(), operands);
      launcher_.launch(stream_, step, operands, arrays_.runs.data() + first_run, int(run_count));
    }
  }

  void deliver(Output& output) const {
    Totals totals;
    std::memcpy(&totals, arrays_.staged_results.data(), sizeof totals);
    if (totals.overlap) throw Overlap{int(totals.overlap >> 32) - 1, int(totals.overlap & 0xFFFFFFFF)};
    for (const auto& copy : totals.virial) {
      for (int v = 0; v < 6; ++v) output.virial[v] += copy[v];
    }
    const double* staged = arrays_.staged_results.data() + kTotalsSize;
    for (std::vector<double>* array : {&output.energies, &output.forces, &output.virials}) {
      std::copy_n(staged, array->size(), array->begin());
      staged += array->size();
    }
  }

  const Program& program_;
  Module module_;
  Stream stream_;
  Launcher launcher_;
  std::vector<int> packed_elements_;
  WeightIndex weight_index_;
  DeviceArray<T> reals_;
  DeviceArray<SplineSpan> spans_;
  int owned_ = 0;
  size_t rows_ = 0, points_ = 0, tile_rows_ = 0, result_size_ = 0;
  Schedule schedule_;
  std::vector<Run> runs_;
  Arrays arrays_;
  Replay replay_;
  bool repeated_ = false;
};

template <class T>
class CudaBackend : public Backend {
 public:
  CudaBackend(const Model& model, const freshet_options& options, const DeviceInfo& device)
      : description_(text("cuda:", options.gpu, " (", device.name, ", float", 8 * sizeof(T), ")")),
        program_(lower(model, machine(options.float64))),
        context_(device.device) {
    int version = 0;
    check(driver().version(&version), "being inspected");
    const std::string binary = compile(emit(program_, options.float64), device.architecture, options, version / 1000);
    const Context::Scope scope(context_);
    runner_ = std::make_unique<Runner<T>>(program_, binary);
  }

  ~CudaBackend() override {
    try {
      const Context::Scope scope(context_);
      runner_.reset();
    } catch (...) {
      // After a fork, or as the process ends, the driver is out of reach and owns nothing of ours.
      static_cast<void>(runner_.release());
    }
  }

  void set_atoms(const Composition& composition) override {
    const Context::Scope scope(context_);
    runner_->set_atoms(composition);
  }

  void build_list(const Geometry& geometry, const Interrupt&) override {
    const Context::Scope scope(context_);
    runner_->build_list(geometry);
  }

  void evaluate(const Geometry& geometry, const Request& request, Output& output) override {
    const Context::Scope scope(context_);
    runner_->evaluate(geometry, request, output);
  }

  void release() override {
    const Context::Scope scope(context_);
    runner_->release();
  }

  std::string description() const override { return description_; }
  size_t memory() const override { return runner_->memory(); }

 private:
  std::string description_;
  Program program_;
  Context context_;
  std::unique_ptr<Runner<T>> runner_;
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const Model& model, const freshet_options& options) {
  const cuda::DeviceInfo device = cuda::inspect_device(options.gpu);
  if (device.architecture < cuda::kOldestArchitecture) {
    fail(FRESHET_BAD_DEVICE, "The GPU ", device.name, " is sm_", device.architecture, ", and Freshet needs sm_",
         cuda::kOldestArchitecture, " or later. Use the device 'cpu'.");
  }
  if (options.float64) return std::make_unique<cuda::CudaBackend<double>>(model, options, device);
  return std::make_unique<cuda::CudaBackend<float>>(model, options, device);
}

}  // namespace freshet
