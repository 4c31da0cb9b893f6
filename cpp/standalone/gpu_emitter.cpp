#include "standalone/gpu_emitter.hpp"

#include <algorithm>
#include <cstdlib>

#include "cuda/compiler.hpp"
#include "cuda/kernels/standalone_arguments.hpp"
#include "cuda/source.hpp"
#include "math/harmonics.hpp"

namespace freshet::standalone {
namespace {

using namespace cuda;

int tune(const char* name, int otherwise) {
  const char* v = std::getenv(name);
  return v ? std::atoi(v) : otherwise;
}

std::string initialiser(const BlockPlace& block) {
  return text("{", block.offset, ", ", block.channels, ", ", block.components, ", ", block.packed_offset, ", ",
              block.padded, "}");
}

std::string job_strip(int first_column, int stride, int channels, int first_channel) {
  return text("{", first_column + Offset(first_channel) * stride, ", ", stride, ", ",
              std::min(kWarp, channels - first_channel), "}");
}

class Emitter : Source {
 public:
  Emitter(const Product& product, const Tiling& tiling) : product_(product), tiling_(tiling) {
    write_preamble(tiling.float64, false);
    line(
        "#include \"cuda/kernels/standalone_arguments.hpp\"\n#include \"math/dual.hpp\"\n#include "
        "\"math/moments.hpp\"");
    line("namespace freshet::cuda {");
  }

  Emitted rows() && {
    std::vector<std::string> places;
    for (const RowLayout* layout : {&product_.inputs, &product_.outputs}) {
      for (const BlockPlace& block : layout->blocks) places.push_back(initialiser(block));
    }
    places.push_back("{}");
    line("__device__ const BlockPlace kPlaces[] = {", join(places, ", "), "};");
    return finish("rows", 0, 0);
  }

  Emitted mix() && {
    std::vector<std::string> jobs;
    for (const Mix& mix : product_.mixes) {
      for (int channel = 0; channel < mix.padded; channel += kWarp) {
        jobs.push_back(text("{", job_strip(mix.first_weight, mix.weight_stride, mix.channels, channel), ", ",
                            mix.first_column + channel, ", ", mix.padded, ", ", initialiser(mix.output), "}"));
      }
    }
    write_sizes(0);
    line("__device__ const MixJob kMixJobs[] = {", join(jobs, ",\n"), "};");
    return finish("mix", int(jobs.size()), tiling_.shared_bytes(0));
  }

  Emitted edges(bool mixed, Order order) && {
    // What registers hold beside the products' sums. A uvw path's moments are constants, and need none.
    const int budget = mixed ? 1000
                             : tune("T_MOMENTS", 80) / (tiling_.float64 ? 2 : 1) *
                                   (order == Order::tangent ? tune("T_TANGENT", 6) : 10) / 10;
    std::vector<std::string> names, jobs;
    int most_moments = 1, most_harmonics = 1;
    for (const Convolution::Group& group : group_paths(product_, mixed, tiling_.columns / kWarp, budget)) {
      const int paths = int(group.paths.size()), first_harmonic = strip(group.paths[0]).first_harmonic;
      int width = tiling_.columns / kWarp / paths, harmonics = 0;
      while (width > 1 && (group.channels % (width * kWarp) != 0 || width * moments_of(group) > budget)) --width;
      for (const Convolution::Path& path : group.paths) {
        harmonics = std::max(harmonics, strip(path).first_harmonic + strip(path).harmonics - first_harmonic);
      }
      for (int channel = 0; channel < group.channels; channel += width * kWarp) {
        jobs.push_back(text("{", names.size(), ", ", channel, ", ", first_harmonic, ", ", harmonics, ", ",
                            paths * width * kWarp, ", {", job_strips(group, channel, width), "}}"));
      }
      names.push_back(text("Group", names.size()));
      line("struct ", names.back(), " {");
      line("  static constexpr int kWidth = ", width, ", kHarmonics = ", harmonics, ";");
      write_paths(group, false,
                  [&](const Convolution::Path& path) { return strip(path).first_harmonic - first_harmonic; });
      line("};");
      most_moments = std::max(most_moments, mixed ? 0 : width * moments_of(group));
      most_harmonics = std::max(most_harmonics, harmonics);
    }
    write_sizes(most_harmonics);
    line("constexpr bool kMixed = ", mixed, ", kForward = ", order == Order::forward,
         ", kTangent = ", order == Order::tangent, ";");
    line("using Number = ", order == Order::tangent ? "Dual<Real>" : "Real", ";");
    line("constexpr int kMostMoments = ", most_moments, ", kHarmonicFours = ", (most_harmonics + 3) / 4,
         ", kEdgeJobCount = ", jobs.size(), ";");
    line("__device__ const EdgeJob kEdgeJobs[] = {", join(jobs, ",\n"), "};");
    Emitted emitted = finish("edges", int(jobs.size()), tiling_.shared_bytes(most_harmonics));
    emitted.source +=
        text("namespace freshet::cuda {\nextern \"C\" __global__ void __launch_bounds__(kWarps * kWarp, kBlocks) ",
             "convolve_edges(const Work<Real> work, int range) {\n  EdgeBlock<", join(names, ", "),
             ">(work, range).run();\n}\n}\n");
    return emitted;
  }

 private:
  const Strip& strip(const Convolution::Path& path) const { return product_.strips[path.index]; }

  std::string job_strips(const Convolution::Group& group, int first_channel, int width) const {
    std::vector<std::string> strips;
    for (const Convolution::Path& path : group.paths) {
      const Strip& whole = strip(path);
      for (int v = 0; v < width; ++v)
        strips.push_back(job_strip(whole.first_column, whole.stride, whole.channels, first_channel + v * kWarp));
    }
    return join(strips, ", ");
  }

  void write_sizes(int harmonics) {
    line("constexpr int kRows = ", tiling_.rows, ", kColumns = ", tiling_.columns, ", kHidden = ", tiling_.hidden,
         ", kWarps = ", tiling_.warps, ", kBlocks = ", tiling_.blocks,
         ", kSharedBytes = ", tiling_.shared_bytes(harmonics), ";");
    line("constexpr int kDepthUnroll = ", tune("T_DEPTH", 2), ", kEdgeUnroll = ", tune("T_EDGE", 2), ";");
    line("constexpr int kInputWidth = ", product_.inputs.packed_width,
         ", kOutputWidth = ", product_.outputs.packed_width, ", kHarmonicWidth = ", product_.harmonics,
         ", kWeights = ", product_.weights, ", kStateColumns = ", product_.state_columns, ";");
  }

  Emitted finish(const char* kernels, int jobs, int shared_bytes) {
    line("}\n#include \"cuda/kernels/standalone_", kernels, ".hpp\"");
    return {std::move(source_), jobs, shared_bytes};
  }

  const Product& product_;
  const Tiling& tiling_;
};

}  // namespace

Tiling::Tiling(bool float64, int most_bytes)
    : float64(float64),
      rows(tune("T_ROWS", 64)),
      columns(tune("T_COLUMNS", kMostStrips * kWarp)),
      hidden(64),
      warps(tune("T_WARPS", 4)) {
  // Two blocks on a multiprocessor keep its tensor cores and its other units busy at once.
  const auto fits = [&](int count) { return count * shared_bytes(kMaxHarmonics) <= most_bytes; };
  if (float64 || !fits(1)) columns /= 2;
  if (!fits(1)) hidden /= 2;
  if (!fits(1)) columns /= 2;
  blocks = tune("T_BLOCKS", fits(2) ? 2 : 1);
}

int Tiling::shared_bytes(int harmonics) const {
  const int entries =
      rows * (hidden + kRowGap) + (rows + hidden) * (columns + kRowGap) + rows * ((harmonics + 3) / 4 * 4);
  return entries * (float64 ? 8 : 4) + rows * int(sizeof(int));
}

Emitted emit_rows(const Product& product, const Tiling& tiling) { return Emitter(product, tiling).rows(); }
Emitted emit_mix(const Product& product, const Tiling& tiling) { return Emitter(product, tiling).mix(); }
Emitted emit_edges(const Product& product, const Tiling& tiling, bool mixed, Order order) {
  return Emitter(product, tiling).edges(mixed, order);
}

size_t compile_all_kernels(const freshet_product& given, const freshet_options& options, int architecture,
                           int shared_bytes) {
  const Product product = plan_product(given, kWarp);
  const Tiling tiling(options.float64, shared_bytes);
  std::vector<Emitted> modules{emit_rows(product, tiling)};
  if (!product.mixes.empty()) modules.push_back(emit_mix(product, tiling));
  for (const bool mixed : {false, true}) {
    for (const Order order : {Order::forward, Order::backward, Order::tangent}) {
      if (!product.members[mixed].empty()) modules.push_back(emit_edges(product, tiling, mixed, order));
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

}  // namespace freshet::standalone
