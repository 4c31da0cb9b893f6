#include "backends/gpu/codegen/tiled_jobs.hpp"

#include <algorithm>
#include <climits>
#include <cmath>

#include "backends/gpu/codegen/source.hpp"
#include "backends/gpu/kernels/edge_tiles.hpp"

namespace freshet::cuda {
namespace {

// Blocks that share a multiprocessor. On an H200, two and four are no faster.
constexpr int kResidentBlocks = 3;

// Three stages of them must fit into a block's 48 KB of shared memory.
constexpr int kMostFeatures = 14;
// A thread's registers for addresses and passing values.
constexpr int kWorkingRegisters = 36;
// Instructions for one edge and channel, forward and backward together: for a weight, and for a job's loads and sums.
// A matrix product counts as six.
constexpr int kWeightCost = 9, kJobCost = 75;

int register_budget(int blocks) { return std::min(255, 65536 / (blocks * kBlockThreads) / 8 * 8) - kWorkingRegisters; }

int pairs_of(const EdgeProduct& product) { return (product.weights() + 1) / 2; }

}  // namespace

EdgeProduct TiledJobs::product_of(const Job& job, bool backward) {
  EdgeProduct product(backward);
  for (const Item& item : job) {
    product.add_features(item.block->input_degree, item.contracted);
    for (const Path& path : item.paths) product.add_path(*path.path);
  }
  return product;
}

int TiledJobs::operations(const Job& job) {
  return int(product_of(job, false).statements().size() + product_of(job, true).statements().size());
}

int TiledJobs::first_channel(const Job& job) {
  return std::min_element(job.begin(), job.end(), [](const Item& a, const Item& b) { return a.channel < b.channel; })
      ->channel;
}

// An estimate for the backward sweep, in which features and shared values have adjoints too.
int TiledJobs::registers(const Job& job) {
  const EdgeProduct product = product_of(job, true);
  if (product.features() > kMostFeatures) return INT_MAX;
  return product.moments() + 10 * pairs_of(product) + 2 * product.features() + product.shared_values();
}

TiledJobs::Item TiledJobs::cheaper_form(Item item) {
  int costs[2];
  for (const bool contracted : {false, true}) {
    item.contracted = contracted;
    costs[contracted] = operations({item}) + product_of({item}, true).moments();
  }
  item.contracted = costs[true] < costs[false];
  return item;
}

// Paths of one parity share the most, so they stay together if they can.
std::vector<TiledJobs::Item> TiledJobs::split(const Item& whole, int budget) {
  const Item item = cheaper_form(whole);
  if (item.paths.size() == 1 || registers({item}) <= budget) return {item};
  Item first = item, second = item;
  auto middle = std::stable_partition(first.paths.begin(), first.paths.end(), [&](const Path& each) {
    return (item.block->input_degree + each.path->edge_degree + each.path->output_components / 2) % 2 == 0;
  });
  if (middle == first.paths.begin() || middle == first.paths.end()) {
    middle = first.paths.begin() + (first.paths.size() + 2) / 4 * 2;
    if (middle == first.paths.end()) --middle;
  }
  second.paths.assign(middle, first.paths.end());
  first.paths.erase(middle, first.paths.end());
  std::vector<Item> items = split(first, budget);
  for (const Item& later : split(second, budget)) items.push_back(later);
  return items;
}

// The largest first, each into the first job with room. A job's items share the harmonics and the loop around them.
void TiledJobs::pack(const std::vector<Item>& blocks, int budget) {
  std::vector<std::pair<int, Item>> items;
  for (const Item& block : blocks) {
    for (const Item& item : split(block, budget)) items.emplace_back(registers({item}), item);
  }
  std::stable_sort(items.begin(), items.end(), [](const auto& a, const auto& b) { return a.first > b.first; });
  std::vector<int> loads;
  for (auto& [load, item] : items) {
    size_t job = 0;
    for (item.channel = 0; item.channel < item.block->channels; item.channel += kWarp) {
      const auto features = [&] {
        int sum = 0;
        for (const Item& held : jobs_[job]) sum += 2 * held.block->input_degree + 1;
        return sum;
      };
      const int room = budget - load, most = kMostFeatures - (2 * item.block->input_degree + 1);
      while (job < jobs_.size() && (loads[job] > room || features() > most)) ++job;
      if (job == jobs_.size()) jobs_.emplace_back(), loads.push_back(0);
      jobs_[job].push_back(item);
      loads[job] += load;
    }
  }
}

TiledJobs::TiledJobs(const Convolution& kernel) : kernel_(&kernel) {
  std::vector<Item> blocks;
  for (const Convolution::Group& group : kernel.groups) {
    if (blocks.empty() || blocks.back().block->input_offset != group.input_offset)
      blocks.push_back({&group, {}, false});
    for (size_t p = 0; p < group.paths.size(); ++p) {
      blocks.back().paths.push_back({&group.paths[p], group.first_column + int(p) * group.channels});
    }
  }
  pack(blocks, register_budget(kResidentBlocks));
}

LowRankUse TiledJobs::use(double spline_cost) const {
  LowRankUse use;
  double cost = 0;
  for (const Job& job : jobs_) {
    for (const Item& item : job) {
      for (const Path& path : item.paths) use.columns.push_back(path.column + item.channel);
    }
    if (use.columns.size() % 2 != 0) use.columns.push_back(-1);
    cost += kWarp * (operations(job) + 2 * pairs_of(product_of(job, false)) * kWeightCost + kJobCost);
  }
  use.speed_up = spline_cost / cost;
  return use;
}

std::string TiledJobs::members(const Job& job, bool backward) const {
  const EdgeProduct product = product_of(job, backward);
  std::vector<int> features, outputs, paths;
  int path_count = 0;
  for (const Item& item : job) {
    const int channel = item.channel - first_channel(job), channels = item.block->channels;
    for (int a = 0; a <= 2 * item.block->input_degree; ++a) {
      features.push_back(item.block->input_offset + a * channels + channel);
    }
    for (const Path& path : item.paths) {
      for (int k = 0; k < path.path->output_components; ++k) {
        outputs.push_back(path.path->output_offset + k * channels + channel);
        paths.push_back(path_count);
      }
      ++path_count;
    }
  }
  std::string source = text("  static constexpr int kPairs = ", pairs_of(product), ", kFeatures = ", features.size(),
                            ", kMoments = ", std::max(1, product.moments()), ", kOutputs = ", outputs.size(), ";\n");
  const auto function = [&](const std::string& head, const std::vector<std::string>& body) {
    source += text("  FRESHET_INLINE static ", head, " {\n    ", join(body, "\n    "), "\n  }\n");
  };
  const auto table = [](const std::vector<int>& offsets) {
    return text("unsigned kEntries[] = {", join(offsets, ", ", [](int offset) { return offset; }), "};");
  };
  function("int path_of(int o)", {"constexpr " + table(paths), "return kEntries[o];"});
  function("int feature_offset(int f)", {"constexpr " + table(features), "return kEntries[f];"});
  function("const unsigned* output_offsets()", {"static const " + table(outputs), "return kEntries;"});

  std::vector<std::string> coupled;
  std::vector<bool> started(backward ? product.moments() : outputs.size());
  for (const auto& [moment, output, factor] : product.couplings()) {
    const std::string m = text("m[", moment, "]"), y = text("y[", output, "]");
    const int target = backward ? moment : output;
    coupled.push_back(text(backward ? m : y, started[target] ? " += " : " = ",
                           float_literal(std::ldexp(factor, -kWeightExponent)), " * ", backward ? y : m, ";"));
    started[target] = true;
  }
  if (backward) {
    function("int output_offset(int o)", {"constexpr " + table(outputs), "return kEntries[o];"});
    function("void uncouple(const float* y, float* m)", coupled);
    function(
        "void pull_back(const float* w, const float* s, const float* x, const float* u, const float* m, "
        "float* dx, float* du)",
        product.statements());
  } else {
    function("void couple(const float* m, float* y)", coupled);
    function("void add(const float* w, const float* x, const float* u, float* m)", product.statements());
  }
  return source;
}

std::string TiledJobs::source(bool backward) const {
  // Jobs that differ only in their first channel share their code.
  std::vector<std::string> kinds, places;
  int pairs = 0, most_features = 0;
  for (const Job& job : jobs_) {
    const std::string code = members(job, backward);
    const size_t kind = std::find(kinds.begin(), kinds.end(), code) - kinds.begin();
    if (kind == kinds.size()) kinds.push_back(code);
    places.push_back(text("{", kind, ", ", first_channel(job), ", ", pairs, "}"));
    const EdgeProduct product = product_of(job, backward);
    pairs += pairs_of(product);
    most_features = std::max(most_features, product.features());
  }
  std::string source =
      text(preamble(false, false), "#include \"backends/gpu/kernels/tiled_convolution.hpp\"\n",
           "namespace freshet::cuda {\nstruct AllJobs {\n  static constexpr bool kEmbedded = ",
           kernel_->embedding != nullptr, ";\n  static constexpr int kInputWidth = ", kernel_->input_width,
           ", kPairsInPiece = ", pairs, ";\n};\n");
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    source += text("struct Job", kind, " : AllJobs {\n", kinds[kind], "};\n");
  }
  // As blockIdx.y varies slowest, a multiprocessor stays on one job's code and matrices for a slab of receivers.
  source += text("extern \"C\" __global__ void __launch_bounds__(kBlockThreads, ", kResidentBlocks,
                 ")\n    convolve(const Operands<Real> operands, const BasisTiles tiles, int run) {\n",
                 "  __shared__ BasisTile stages[kStages * ", 1 + most_features, "];\n",
                 "  static const int kJobs[][3] = {", join(places, ", "), "};\n  const int* job = kJobs[blockIdx.y % ",
                 jobs_.size(), "];\n  const int block = blockIdx.y / ", jobs_.size(), " * gridDim.x + blockIdx.x;\n");
  for (size_t kind = 0; kind < kinds.size(); ++kind) {
    source += text("  if (job[0] == ", kind, ") return sweep_tiles<Job", kind, ", ", backward,
                   ">(operands, tiles, block * run, run, job[1], job[2], stages);\n");
  }
  return source + "}\n}\n";
}

}  // namespace freshet::cuda
