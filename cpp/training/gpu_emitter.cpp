#include "training/gpu_emitter.hpp"

#include <algorithm>
#include <climits>
#include <utility>

#include "backends/gpu/codegen/compiler.hpp"
#include "backends/gpu/codegen/emitter.hpp"
#include "backends/gpu/codegen/source.hpp"
#include "backends/gpu/kernels/training_arguments.hpp"

namespace freshet::training {
namespace {

using namespace cuda;

// An EdgeJob in shared memory, with its padding.
constexpr int kJobBytes = 512;
// A panel's products with W take about as long as this many moments.
constexpr int kPanelCost = 10;
// Likewise for what every job does, such as fetching h.
constexpr int kJobCost = 20;

// What a thread's registers hold of float32, by Order. The figures are the best of a few on an H100.
struct Budget {
  int moments, features;     // the features are those of all edges that a warp takes at once
  int edges;                 // that it takes at once, at most
  int warps;                 // on a multiprocessor
  int tiles = kWideTiles;    // across a block's part of W
  int teams = 1;             // that share it
  bool holds_total = false;  // whether one tile of dW is summed in shared memory, to spare registers
};
constexpr Budget kBudgets[] = {{80, 12, kEdgeMultiple, 12}, {80, 10, 2, 8}, {64, 4, 2, 8}};
// With half as many columns again, one job takes all paths of most blocks. That halves the traffic of h, x and their
// derivatives through the second-level cache. These are for Hopper, as far as its shared memory goes.
constexpr Budget kWideBudgets[] = {{80, 12, kEdgeMultiple, 12, 3, 3}, {80, 10, 2, 8, 3, 2}, {80, 3, 2, 8, 3, 2, true}};

Budget budget_for(const Target& target, bool uvw, Order order) {
  Budget budget = kBudgets[int(order)];
  // A uvw path's moments are constants. Its groups are many, and more code would take long to compile.
  if (uvw) budget = {INT_MAX, 10, 2, order == Order::forward && target.tensor_cores ? 16 : budget.warps};
  if (target.float64) budget = {budget.moments / 2, budget.features / 2, budget.edges, 8};
  return budget;
}

std::string initialiser(const BlockPlace& block) {
  return text("{", block.offset, ", ", block.channels, ", ", block.components, ", ", block.packed_offset, ", ",
              block.padded, "}");
}

std::string panel_of(int first_column, int stride, int channels, int first_channel) {
  return text("{", first_column + Offset(first_channel) * stride, ", ", stride, ", ",
              std::min(kWarp, channels - first_channel), "}");
}

class Emitter : Source {
 public:
  Emitter(const Product& product, const Target& target) : product_(product), target_(target) {
    write_preamble(target.float64, false);
    line("#include \"backends/gpu/kernels/training_arguments.hpp\"");
    line("#include \"math/dual.hpp\"\n#include \"math/moments.hpp\"");
    line("namespace freshet::cuda {");
  }

  Emitted rows() && {
    std::vector<std::string> shapes, places;
    for (const RowLayout* layout : {&product_.inputs, &product_.outputs}) {
      shapes.push_back(
          text("{", places.size(), ", ", layout->blocks.size(), ", ", layout->width, ", ", layout->packed_width, "}"));
      for (const BlockPlace& block : layout->blocks) places.push_back(initialiser(block));
    }
    places.push_back("{}");
    line("__device__ const RowShape kShapes[] = {", join(shapes, ", "), "};");
    line("__device__ const BlockPlace kPlaces[] = {", join(places, ", "), "};");
    include("training_rows");
    return finish(0, 0);
  }

  Emitted uvw_maps() && {
    for (const UvwMap& map : product_.uvw_maps) {
      for (int channel = 0; channel < map.padded; channel += kWarp) {
        add_job(map.input, text("{", panel_of(map.first_weight, map.weight_stride, map.channels, channel), ", ",
                                map.first_column + channel, ", ", map.padded, ", ", initialiser(map.output), "}"));
      }
    }
    const int shared_bytes = write_tiles(true, true, 0, product_.outputs.packed_width);
    line("__device__ const UvwJob kUvwJobs[] = {", join(jobs_, ",\n"), "};");
    include("training_uvw");
    return finish(shared_bytes, 0);
  }

  Emitted edges(bool uvw, Order order, const Budget& budget) && {
    const bool forward = order == Order::forward, tangent = order == Order::tangent;
    tiles_ = budget.tiles, teams_ = budget.teams, holds_total_ = budget.holds_total;
    int moments = 1, harmonics = 1, features = 1, components = 0;
    for (const Convolution::Group& group : ordered_groups(uvw, budget)) {
      const Sweep sweep = sweep_for(group, budget);
      add_edge_jobs(group, sweep, uvw);
      moments = std::max(moments, uvw ? 0 : sweep.width * moments_of(group));
      harmonics = std::max(harmonics, sweep.harmonics);
      features = std::max(features, sweep.at_once * sweep.width * (2 * group.input_degree + 1));
      for (const Convolution::Path& path : group.paths)
        components = std::max(components, uvw || order == Order::backward ? 0 : path.output_components);
    }
    std::vector<std::string> names(groups_.size());
    for (const auto& [members, index] : groups_)
      line("struct ", names[index] = text("Group", index), " {\n", members, "};");
    const int packs = (harmonics + 3) / 4, more_columns = 4 * packs + components * kWarp / kFragmentRows;
    const int shared_bytes = write_tiles(!(uvw && forward), uvw || !forward, more_columns, product_.outputs.width);
    const int threads = teams_ * target_.team_threads();
    const int blocks = std::clamp(target_.shared_bytes / shared_bytes, 1, budget.warps * kWarp / threads);
    line("constexpr bool kUvw = ", uvw, ", kForward = ", forward, ", kTangent = ", tangent, ";");
    line("using Number = ", tangent ? "Dual<Real>" : "Real", ";");
    line("constexpr int kMostMoments = ", moments, ", kMostFeatures = ", features, ", kMostComponents = ", components,
         ", kHarmonicPacks = ", packs, ";");
    line("__device__ const EdgeJob kEdgeJobs[] = {", join(jobs_, ",\n"), "};");
    line("__device__ const float kEarlierCosts[] = {", uvw ? "0" : earlier_costs(), "};");
    include("training_edges");
    line("extern \"C\" __global__ void __launch_bounds__(", threads, ", ", blocks, ")");
    line("convolve_edges(const Work<Real> work, Jobs jobs, int last_ranges) {");
    line("  EdgeBlock<", join(names, ", "), ">(work, jobs, {jobs.count, last_ranges}).run();\n}");
    return finish(shared_bytes, blocks);
  }

 private:
  // How a warp goes through a group's edges.
  struct Sweep {
    int width;  // in panels of channels
    int first_harmonic, harmonics, at_once;
  };

  int panels() const { return tiles_ * target_.side / kWarp; }
  const PathWeights& weights_of(const Convolution::Path& path) const { return product_.path_weights[path.index]; }

  Sweep sweep_for(const Convolution::Group& group, const Budget& budget) const {
    Sweep sweep{panels() / int(group.paths.size()), weights_of(group.paths[0]).first_harmonic, 0, budget.edges};
    const auto too_wide = [&] {
      return group.channels % (sweep.width * kWarp) != 0 || sweep.width * moments_of(group) > budget.moments;
    };
    while (sweep.width > 1 && too_wide()) --sweep.width;
    while (sweep.at_once > 1 && sweep.at_once * sweep.width * (2 * group.input_degree + 1) > budget.features)
      sweep.at_once /= 2;
    for (const Convolution::Path& path : group.paths) {
      sweep.harmonics = std::max(sweep.harmonics,
                                 weights_of(path).first_harmonic + weights_of(path).harmonics - sweep.first_harmonic);
    }
    return sweep;
  }

  static int job_cost(const Convolution::Group& group, const Sweep& sweep) {
    return kJobCost + sweep.width * (moments_of(group) + kPanelCost * int(group.paths.size()));
  }

  std::string earlier_costs() const {
    std::vector<std::string> shares;
    for (const double cost : earlier_costs_) shares.push_back(text(std::fixed, cost / earlier_costs_.back(), "f"));
    return join(shares, ", ");
  }

  // The slowest comes first, except with uvw paths, whose launches go by input block.
  std::vector<Convolution::Group> ordered_groups(bool uvw, const Budget& budget) const {
    std::vector<Convolution::Group> groups = group_paths(product_, uvw, panels(), budget.moments);
    const auto cost = [&](const Convolution::Group& group) { return job_cost(group, sweep_for(group, budget)); };
    if (!uvw) std::stable_sort(groups.begin(), groups.end(), [&](auto& a, auto& b) { return cost(a) > cost(b); });
    return groups;
  }

  // Groups that differ only in their places share their code. Returns its number.
  size_t add_group(Convolution::Group group, const Sweep& sweep, bool uvw) {
    group.input_offset = 0;
    std::string outputs;
    int first = 0;
    for (Convolution::Path& path : group.paths) {
      const int place = uvw ? 0 : weights_of(path).output - weights_of(group.paths[0]).output;
      outputs += text(" visit(PathOutput<", first, ", ", path.output_components, ", ", place, ">{});");
      first += path.output_components;
      path.output_offset = 0;
    }
    std::string before = std::exchange(source_, "");
    line("  static constexpr int kWidth = ", sweep.width, ", kHarmonics = ", sweep.harmonics,
         ", kAtOnce = ", sweep.at_once, ";");
    line("  static constexpr bool kIsPadded = ", !uvw && weights_of(group.paths[0]).channels < group.channels, ";");
    line("  template <class Visit>\n  FRESHET_INLINE static void for_each_output(Visit visit) {", outputs, " }");
    write_paths(group, false,
                [&](const Convolution::Path& path) { return weights_of(path).first_harmonic - sweep.first_harmonic; });
    return groups_.emplace(std::exchange(source_, std::move(before)), groups_.size()).first->second;
  }

  void add_edge_jobs(const Convolution::Group& group, const Sweep& sweep, bool uvw) {
    const size_t code = add_group(group, sweep, uvw), columns = group.paths.size() * sweep.width * kWarp;
    for (int channel = 0; channel < group.channels; channel += sweep.width * kWarp) {
      earlier_costs_.push_back(earlier_costs_.back() + job_cost(group, sweep));
      add_job(uvw ? weights_of(group.paths[0]).input : 0,
              text("{", code, ", ", channel, ", ", group.input_offset + channel, ", ",
                   weights_of(group.paths[0]).output, ", ", sweep.first_harmonic, ", ", sweep.harmonics, ", ", columns,
                   ", ", job_panels(group, channel, sweep.width), "}"));
    }
  }

  void add_job(int input, std::string job) {
    launches_.resize(input + 1, {int(jobs_.size()), 0});
    ++launches_[input].count;
    jobs_.push_back(std::move(job));
  }

  std::string job_panels(const Convolution::Group& group, int first_channel, int width) const {
    std::vector<std::string> panels, outputs;
    for (const Convolution::Path& path : group.paths) {
      const PathWeights& whole = weights_of(path);
      for (int channel = first_channel; channel < first_channel + width * kWarp; channel += kWarp) {
        panels.push_back(panel_of(whole.first_column, whole.stride, whole.channels, channel));
        const int first = channel * path.output_components,
                  end = std::min(channel + kWarp, whole.channels) * path.output_components;
        for (int i = first; i < end && outputs.size() < kWarp; i += kWarp) outputs.push_back(text(whole.output + i));
      }
    }
    return text("{", join(panels, ", "), "}, ", outputs.size(), ", {", join(outputs, ", "), "}");
  }

  // Returns the bytes of a block's shared memory, which has `more_columns` beside the tiles.
  int write_tiles(bool matrix, bool narrow, int more_columns, int output_width) {
    const int side = target_.side, tiles = matrix * tiles_ + teams_ * (tiles_ + narrow + holds_total_);
    const int bytes = (tiles * side + teams_ * (more_columns + 1) + 1) * side * (target_.float64 ? 8 : 4) + kJobBytes;
    line("constexpr bool kHoldsMatrix = ", matrix, ", kHoldsNarrow = ", narrow, ", kHoldsTotal = ", holds_total_, ";");
    line("constexpr int kTileSide = ", side, ", kWideTiles = ", tiles_, ", kTeams = ", teams_,
         ", kSharedBytes = ", bytes, ";");
    line("constexpr int kInputWidth = ", product_.inputs.packed_width, ", kOutputWidth = ", output_width,
         ", kHarmonicWidth = ", product_.harmonics, ", kWeights = ", product_.weights, ";");
    include(target_.tensor_cores ? "blocks/split_products" : "blocks/plain_products");
    return bytes;
  }

  void include(const char* kernels) {
    line("}\n#include \"backends/gpu/kernels/", kernels, ".hpp\"\nnamespace freshet::cuda {");
  }

  Emitted finish(int shared_bytes, int blocks) { return {source_ + "}\n", launches_, shared_bytes, blocks, teams_}; }

  const Product& product_;
  const Target& target_;
  int tiles_ = kWideTiles, teams_ = 1;
  bool holds_total_ = false;
  std::vector<std::string> jobs_;
  std::vector<double> earlier_costs_{0};  // of each job, and then of all
  std::vector<Jobs> launches_;
  std::map<std::string, size_t> groups_;  // their members' code, and their numbers
};

}  // namespace

Target::Target(bool float64, int architecture, int shared_bytes)
    : float64(float64),
      tensor_cores(has_tensor_cores(float64, architecture)),
      warp_groups(tensor_cores && architecture == 90),
      side(tensor_cores ? 64 : 32),
      shared_bytes(shared_bytes) {}

int Target::team_threads() const { return side / kFragmentRows * kWarp; }

Emitted emit_rows(const Product& product, const Target& target) { return Emitter(product, target).rows(); }
Emitted emit_uvw_maps(const Product& product, const Target& target) { return Emitter(product, target).uvw_maps(); }
Emitted emit_edges(const Product& product, const Target& target, bool uvw, Order order) {
  if (target.warp_groups && !uvw) {
    Emitted wide = Emitter(product, target).edges(uvw, order, kWideBudgets[int(order)]);
    if (wide.shared_bytes <= target.shared_bytes) return wide;
  }
  return Emitter(product, target).edges(uvw, order, budget_for(target, uvw, order));
}

size_t compile_all_kernels(const freshet_product& given, const freshet_options& options, int architecture,
                           int shared_bytes) {
  const Product product = plan_product(given, kWarp);
  const Target target(options.float64, architecture, shared_bytes);
  std::vector<Emitted> modules{emit_rows(product, target)};
  if (!product.uvw_maps.empty()) modules.push_back(emit_uvw_maps(product, target));
  for (const bool uvw : {false, true}) {
    for (const Order order : {Order::forward, Order::backward, Order::tangent}) {
      if (!product.members[uvw].empty()) modules.push_back(emit_edges(product, target, uvw, order));
    }
  }
  size_t size = 0;
  for (const Emitted& module : modules) {
    if (module.shared_bytes > shared_bytes)
      fail(FRESHET_BAD_DEVICE, "The kernels need ", module.shared_bytes, " bytes of shared memory.");
    size += compile(module.source, architecture, options).size();
  }
  return size;
}

}  // namespace freshet::training
