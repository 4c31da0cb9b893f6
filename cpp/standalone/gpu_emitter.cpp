#include "standalone/gpu_emitter.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "cuda/compiler.hpp"
#include "cuda/kernels/standalone_arguments.hpp"
#include "cuda/source.hpp"
#include "math/harmonics.hpp"

namespace freshet::standalone {
namespace {

using namespace cuda;

// With what alignment adds.
constexpr int kJobBytes = 384;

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
  Emitter(const Product& product, const Target& target) : product_(product), target_(target) {
    write_preamble(target.float64, false);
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
    return {finish("rows"), {}, 0, 0};
  }

  Emitted mix() && {
    for (const Mix& mix : product_.mixes) {
      for (int channel = 0; channel < mix.padded; channel += kWarp) {
        add_job(mix.input, text("{", job_strip(mix.first_weight, mix.weight_stride, mix.channels, channel), ", ",
                                mix.first_column + channel, ", ", mix.padded, ", ", initialiser(mix.output), "}"));
      }
    }
    const int shared_bytes = write_squares(true, true, 0);
    line("__device__ const MixJob kMixJobs[] = {", join(jobs_, ",\n"), "};");
    return {finish("mix"), launches_, shared_bytes, 0};
  }

  Emitted edges(bool mixed, Order order) && {
    const bool forward = order == Order::forward, tangent = order == Order::tangent;
    const int words = target_.float64 ? 2 : 1, strips = kSquares * target_.side / kWarp;
    // What registers hold. A uvw path's moments are constants, and need none.
    const int moments = mixed ? 1000
                              : (tangent   ? tune("T_TM", 64)
                                 : forward ? tune("T_FM", 80)
                                           : tune("T_BM", 80)) /
                                    words;
    const int loads = (mixed     ? tune("T_ML", 4)
                       : tangent ? tune("T_TL", 4)
                       : forward ? tune("T_FL", 12)
                                 : tune("T_BL", 10)) /
                      words;
    std::vector<std::string> names;
    std::map<std::string, size_t> bodies;
    int most_moments = 1, most_harmonics = 1, most_loads = 1;
    for (const Convolution::Group& group : group_paths(product_, mixed, strips, moments)) {
      const int paths = int(group.paths.size()), first_harmonic = strip(group.paths[0]).first_harmonic;
      const int features = 2 * group.input_degree + 1;
      int width = strips / paths, harmonics = 0, at_once = forward && !mixed ? kEdgeMultiple : tune("T_ONCE", 2);
      while (width > 1 && (group.channels % (width * kWarp) != 0 || width * moments_of(group) > moments)) --width;
      while (at_once > 1 && at_once * width * features > loads) at_once /= 2;
      for (const Convolution::Path& path : group.paths) {
        harmonics = std::max(harmonics, strip(path).first_harmonic + strip(path).harmonics - first_harmonic);
      }
      // Groups that differ only in their places share their code.
      Convolution::Group shape = group;
      shape.input_offset = 0;
      for (Convolution::Path& path : shape.paths)
        path.output_offset = mixed ? 0 : path.output_offset - group.paths[0].output_offset;
      std::string before = std::exchange(source_, "");
      line("  static constexpr int kWidth = ", width, ", kHarmonics = ", harmonics, ", kAtOnce = ", at_once, ";");
      write_paths(shape, false,
                  [&](const Convolution::Path& path) { return strip(path).first_harmonic - first_harmonic; });
      const auto [known, is_new] = bodies.emplace(std::exchange(source_, std::move(before)), names.size());
      if (is_new) line("struct ", names.emplace_back(text("Group", names.size())), " {\n", known->first, "};");
      for (int channel = 0; channel < group.channels; channel += width * kWarp) {
        add_job(mixed ? strip(group.paths[0]).input : 0,
                text("{", known->second, ", ", group.input_offset + channel, ", ",
                     group.paths[0].output_offset + channel, ", ", first_harmonic, ", ", harmonics, ", ",
                     paths * width * kWarp, ", ", job_strips(group, channel, width), "}"));
      }
      most_moments = std::max(most_moments, mixed ? 0 : width * moments_of(group));
      most_harmonics = std::max(most_harmonics, harmonics);
      most_loads = std::max(most_loads, at_once * width * features);
    }
    const int fours = (most_harmonics + 3) / 4,
              shared_bytes = write_squares(!(mixed && forward), mixed || !forward, 4 * fours);
    const int warps = forward && !target_.float64 ? (mixed ? tune("T_MW", 12) : tune("T_FW", 12)) : 8;
    const int blocks = std::clamp(target_.shared_bytes / shared_bytes, 1, warps * kWarp / target_.threads());
    line("constexpr bool kMixed = ", mixed, ", kForward = ", forward, ", kTangent = ", tangent,
         ", kJoint = ", tune("T_JOINT", 0), ", kFetchesEarly = ", forward && !mixed && tune("T_EARLY", 0), ";");
    line("using Number = ", tangent ? "Dual<Real>" : "Real", ";");
    line("constexpr int kMostMoments = ", most_moments, ", kMostFeatures = ", most_loads, ", kHarmonicFours = ", fours,
         ";");
    line("__device__ const EdgeJob kEdgeJobs[] = {", join(jobs_, ",\n"), "};");
    return {text(finish("edges"), "extern \"C\" __global__ void __launch_bounds__(", target_.threads(), ", ", blocks,
                 ") convolve_edges(const freshet::Work<Real> work, freshet::cuda::Jobs jobs) {\n  using namespace "
                 "freshet::cuda;\n  EdgeBlock<",
                 join(names, ", "), ">(work, jobs).run();\n}\n"),
            launches_, shared_bytes, blocks};
  }

 private:
  const Strip& strip(const Convolution::Path& path) const { return product_.strips[path.index]; }

  void add_job(int input, std::string job) {
    launches_.resize(input + 1, {int(jobs_.size()), 0});
    ++launches_[input].count;
    jobs_.push_back(std::move(job));
  }

  std::string job_strips(const Convolution::Group& group, int first_channel, int width) const {
    std::vector<std::string> strips, outputs;
    for (const Convolution::Path& path : group.paths) {
      const Strip& whole = strip(path);
      for (int channel = first_channel; channel < first_channel + width * kWarp; channel += kWarp) {
        strips.push_back(job_strip(whole.first_column, whole.stride, whole.channels, channel));
        for (int k = 0; k < path.output_components && outputs.size() < kWarp; ++k) {
          outputs.push_back(text(path.output_offset + k * group.channels + channel));
        }
      }
    }
    return text("{", join(strips, ", "), "}, ", outputs.size(), ", {", join(outputs, ", "), "}");
  }

  // Returns the bytes of a block's shared memory.
  int write_squares(bool matrix, bool narrow, int harmonics) {
    const int side = target_.side, squares = (matrix + 1) * kSquares + narrow;
    const int bytes = (squares * side * side + (harmonics + 2) * side) * (target_.float64 ? 8 : 4) + kJobBytes;
    line("constexpr bool kHoldsMatrix = ", matrix, ", kHoldsNarrow = ", narrow, ";");
    line("constexpr int kSide = ", side, ", kSquares = ", kSquares, ", kSharedBytes = ", bytes, ";");
    line("constexpr int kInputWidth = ", product_.inputs.packed_width,
         ", kOutputWidth = ", product_.outputs.packed_width, ", kHarmonicWidth = ", product_.harmonics,
         ", kWeights = ", product_.weights, ";");
    line("}\n#include \"cuda/kernels/", target_.tensor_cores ? "split" : "plain", "_products.hpp\"");
    line("namespace freshet::cuda {");
    return bytes;
  }

  std::string finish(const char* kernels) {
    line("}\n#include \"cuda/kernels/standalone_", kernels, ".hpp\"");
    return std::move(source_);
  }

  const Product& product_;
  const Target& target_;
  std::vector<std::string> jobs_;
  std::vector<Jobs> launches_;
};

}  // namespace

Target::Target(bool float64, int architecture, int shared_bytes)
    : float64(float64),
      tensor_cores(!float64 && architecture >= 80 && !tune("T_FMA", 0)),
      side(tensor_cores ? 64 : 32),
      shared_bytes(shared_bytes) {}

int Target::threads() const { return side / kSlabRows * kWarp; }

Emitted emit_rows(const Product& product, const Target& target) { return Emitter(product, target).rows(); }
Emitted emit_mix(const Product& product, const Target& target) { return Emitter(product, target).mix(); }
Emitted emit_edges(const Product& product, const Target& target, bool mixed, Order order) {
  return Emitter(product, target).edges(mixed, order);
}

size_t compile_all_kernels(const freshet_product& given, const freshet_options& options, int architecture,
                           int shared_bytes) {
  const Product product = plan_product(given, kWarp);
  const Target target(options.float64, architecture, shared_bytes);
  std::vector<Emitted> modules{emit_rows(product, target)};
  if (!product.mixes.empty()) modules.push_back(emit_mix(product, target));
  for (const bool mixed : {false, true}) {
    for (const Order order : {Order::forward, Order::backward, Order::tangent}) {
      if (!product.members[mixed].empty()) modules.push_back(emit_edges(product, target, mixed, order));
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
