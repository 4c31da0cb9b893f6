#include <optional>
#include <utility>

#include "backends/gpu/codegen/compiler.hpp"
#include "backends/gpu/kernels/training_arguments.hpp"
#include "backends/gpu/runtime/device.hpp"
#include "training/gpu_emitter.hpp"

namespace freshet::training {
namespace {

using namespace cuda;

// A team's edges pay for its loading of W and its adding to dW. With more, the blocks would end unevenly.
// A smaller graph has shorter ranges, and so more waves to even them out.
constexpr size_t kMostRange = 1400, kShortRange = 700;
// The waves of blocks that go job by job. Their h should fit the second-level cache.
constexpr size_t kLastWaves = 3;
// Likewise for the uvw maps, which aim at this many blocks for each multiprocessor.
constexpr size_t kMostUvwTiles = 16, kUvwBlocks = 5;
// For each multiprocessor, of the kernels that move and clear rows.
constexpr size_t kRowBlocks = 16;

enum class UvwStep { expand, collapse, collapse_and_sum };

// Keeps the strings of options that are needed after the call that gave them.
class Compiler {
 public:
  Compiler(const freshet_options& options, int architecture)
      : architecture_(architecture), cache_(options.kernel_cache ? options.kernel_cache : "") {
    for (const char* const* path = options.nvrtc; path && *path; ++path) libraries_.emplace_back(*path);
  }

  std::string operator()(const std::string& source) const {
    std::vector<const char*> paths;
    for (const std::string& library : libraries_) paths.push_back(library.c_str());
    paths.push_back(nullptr);
    freshet_options options{};
    options.nvrtc = paths.data();
    options.kernel_cache = cache_.empty() ? nullptr : cache_.c_str();
    return compile(source, architecture_, options, driver_major_version());
  }

 private:
  int architecture_;
  std::string cache_;
  std::vector<std::string> libraries_;
};

// A module's kernels, in the order of their names.
struct Loaded {
  Loaded(const Emitted& emitted, const Compiler& compiler, std::initializer_list<const char*> names)
      : module(compiler(emitted.source)),
        jobs(emitted.jobs),
        blocks(emitted.blocks),
        teams(emitted.teams),
        shared_bytes(emitted.shared_bytes) {
    for (const char* name : names) functions.push_back(module.function(name, shared_bytes));
  }

  Module module;
  std::vector<Handle> functions;
  std::vector<Jobs> jobs;
  size_t blocks;
  int teams;
  unsigned shared_bytes;
};

template <class T>
class GpuConvolver final : public Steps<T> {
 public:
  GpuConvolver(const freshet_product& product, const freshet_options& options, const DeviceInfo& device,
               const Target& target)
      : Steps<T>(plan_product(product, kWarp), target.side, true),
        target_(target),
        compiler_(options, device.architecture),
        multiprocessors_(device.multiprocessors),
        can_launch_early_(can_launch_early(device)),
        context_(device.device),
        resources_(std::make_unique<Resources>()) {
    const Context::Scope scope(context_);
    resources_->rows.emplace(
        Loaded(emit_rows(product_, target_), compiler_,
               {"count_edges", "find_ends", "place_edges", "pack_and_clear", "unpack_rows", "order_few_edges"}));
    resources_->bad.grow(1);
    *resources_->bad.data() = {};
  }

  ~GpuConvolver() override { destroy_within(context_, resources_); }

  void order(const freshet_edges& edges, const int64_t* senders, const int64_t* receivers) override {
    const Context::Scope scope(context_);
    stream_ = edges.stream;
    report_earlier_bad_edge();
    const EdgeOrder order = order_of(edges);
    const std::vector<Handle>& functions = resources_->rows->functions;
    if (order.count <= kFewEdges && order.receivers <= kFewReceivers)
      return stream().launch(functions[5], {1}, kScanThreads, order, senders, receivers, resources_->bad.data());
    stream().clear(static_cast<char*>(edges.order), bytes_of(order));
    if (order.count == 0) return;
    const Extent by_edge{blocks_for(order.count, kBlockThreads)};
    stream().launch(functions[0], by_edge, kBlockThreads, order, senders, receivers, resources_->bad.data());
    stream().launch(functions[1], {1}, kScanThreads, order);
    stream().launch(functions[2], by_edge, kBlockThreads, order, senders, receivers);
  }

  void derive(const freshet_edges& edges, const freshet_derivatives& call, void* space) override {
    const Context::Scope scope(context_);
    stream_ = edges.stream;
    Steps<T>::derive(edges, call, space);
  }

 private:
  using Steps<T>::product_;

  struct Resources {
    std::optional<Loaded> rows, uvw_maps, edges[2][3];
    PinnedArray<BadEdge> bad;
  };

  Stream stream() const { return Stream(stream_); }

  void report_earlier_bad_edge() {
    BadEdge& bad = *resources_->bad.data();
    if (!__atomic_load_n(&bad.found, __ATOMIC_ACQUIRE)) return;
    const BadEdge copy = bad;
    bad.found = 0;
    fail_bad_edge(copy, " in an earlier call on this GPU, whose result is NaN");
  }

  Extent blocks_for_rows(const RowUpdates<T>& updates, size_t warps = 1) const {
    for (const RowCopy<T>& copy : updates.copies)
      warps = std::max(warps, copy.rows * product_.layout(copy.is_output).blocks.size());
    for (const auto& span : updates.clears) warps = std::max(warps, blocks_for(span.count, 4 * kWarp));
    return {std::min(blocks_for(warps, kBlockWarps), kRowBlocks * multiprocessors_)};
  }

  void pack_and_clear(const RowUpdates<T>& updates, const EdgeOrder& order) override {
    const Extent blocks = blocks_for_rows(updates, updates.stored_output ? order.receivers + 1 : 1);
    stream().launch(resources_->rows->functions[3], blocks, kBlockThreads, updates, order);
    rows_are_ready_ = false;
  }

  void unpack(const RowUpdates<T>& updates) override {
    stream().launch(resources_->rows->functions[4], blocks_for_rows(updates), kBlockThreads, updates);
  }

  const Loaded& edge_kernel(bool uvw, Order order) {
    std::optional<Loaded>& kernel = resources_->edges[uvw][int(order)];
    if (!kernel) kernel.emplace(Loaded(emit_edges(product_, target_, uvw, order), compiler_, {"convolve_edges"}));
    return *kernel;
  }

  // The ranges of edges that each job has, or 0 if one wave of blocks takes all.
  size_t count_ranges(const Loaded& kernel, const EdgeOrder& order) const {
    const size_t slots = multiprocessors_ * kernel.blocks, jobs = kernel.jobs[0].count;
    const size_t team_edges = blocks_for(order.count * jobs, kernel.teams * slots);
    if (team_edges <= kShortRange && 2 * jobs <= slots) return 0;
    const size_t waves =
        std::max(blocks_for(team_edges, kMostRange), std::min(blocks_for(team_edges, kShortRange), kLastWaves + 1));
    return std::max<size_t>(1, waves * slots / jobs);
  }

  int storing_warps(const EdgeOrder& order) override {
    const Loaded& kernel = edge_kernel(false, Order::forward);
    return int(count_ranges(kernel, order)) * kernel.teams * target_.team_threads() / kWarp;
  }

  void convolve(const Work<T>& work, Order order) override {
    const Loaded& kernel = edge_kernel(false, order);
    const Jobs jobs = kernel.jobs[0];
    const size_t slots = multiprocessors_ * kernel.blocks, ranges = count_ranges(kernel, work.order);
    const int last_ranges = ranges ? int(std::min(ranges, kLastWaves * slots / jobs.count)) : kOneWave;
    const Extent blocks{ranges ? ranges * jobs.count : slots, 1, kernel.shared_bytes};
    const int threads = kernel.teams * target_.team_threads();
    if (can_launch_early_) return stream().launch_early(kernel.functions[0], blocks, threads, work, jobs, last_ranges);
    stream().launch(kernel.functions[0], blocks, threads, work, jobs, last_ranges);
  }

  // With programmatic dependent launch. These kernels read packed rows before they wait for the previous kernel, so a
  // call's first one is launched in the ordinary way.
  template <class... Arguments>
  void launch_on_state(Handle function, Extent blocks, Arguments... arguments) {
    if (can_launch_early_ && std::exchange(rows_are_ready_, true)) {
      stream().launch_early(function, blocks, target_.team_threads(), arguments...);
    } else {
      stream().launch(function, blocks, target_.team_threads(), arguments...);
    }
  }

  void convolve_uvw(const Work<T>& all, Order order) override {
    const Loaded& kernel = edge_kernel(true, order);
    const Jobs jobs = kernel.jobs[all.input];
    for_each_state(all, [&](const Work<T>& work) {
      if (work.reads_state) launch_uvw(UvwStep::expand, work);
      launch_on_state(kernel.functions[0], {size_t(work.count) * jobs.count, 1, kernel.shared_bytes}, work, jobs, 0);
      if (work.writes_state) launch_uvw(work.dw ? UvwStep::collapse_and_sum : UvwStep::collapse, work);
    });
  }

  void launch_uvw(UvwStep kind, const Work<T>& work) {
    std::optional<Loaded>& kernels = resources_->uvw_maps;
    if (!kernels)
      kernels.emplace(
          Loaded(emit_uvw_maps(product_, target_), compiler_, {"expand_state", "collapse_state", "collapse_and_sum"}));
    int channels = 0, components = 0;
    for (const UvwMap& map : product_.uvw_maps) {
      if (map.input != work.input) continue;
      channels = std::max(channels, map.output.channels);
      components = std::max(components, map.output.components);
    }
    const size_t side = target_.side, across = blocks_for(work.hidden, kWideTiles * side / kWarp);
    const size_t tiles = across * (work.state_columns / kWarp) * work.count / side;
    const size_t rows = side * std::clamp<size_t>(tiles / (multiprocessors_ * kUvwBlocks), 2, kMostUvwTiles);
    const Jobs jobs = kernels->jobs[work.input];
    const unsigned matrix_bytes = (kWideTiles * side + 2) * side * sizeof(T);
    const Extent blocks{across * blocks_for(size_t(work.count) * components, rows), size_t(jobs.count),
                        kind == UvwStep::collapse_and_sum ? kernels->shared_bytes : matrix_bytes};
    for (int first = 0; first < channels; first += target_.side)
      launch_on_state(kernels->functions[int(kind)], blocks, work, UvwLaunch{jobs.first, first, int(rows)});
  }

  Target target_;
  Compiler compiler_;
  size_t multiprocessors_;
  bool can_launch_early_, rows_are_ready_ = false;
  Context context_;
  std::unique_ptr<Resources> resources_;
  Handle stream_ = nullptr;
};

}  // namespace

std::unique_ptr<Convolver> make_cuda_convolver(const freshet_product& product, const freshet_options& options) {
  const DeviceInfo device = usable_device(options.gpu);
  const Target target(options.float64, device.architecture, device.shared_bytes);
  if (options.float64) return std::make_unique<GpuConvolver<double>>(product, options, device, target);
  return std::make_unique<GpuConvolver<float>>(product, options, device, target);
}

}  // namespace freshet::training
