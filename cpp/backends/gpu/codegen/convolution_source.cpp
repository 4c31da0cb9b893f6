#include "backends/gpu/codegen/convolution_source.hpp"

#include "backends/gpu/codegen/source.hpp"
#include "backends/gpu/codegen/tiled_jobs.hpp"
#include "plan/folded_layer.hpp"

namespace freshet::cuda {
namespace {

// The channels that one lane takes. More of them share each edge's reading and summing.
int lane_width(const Convolution::Group& group, const Variant& variant) {
  const int moments = moments_of(group), budget = machine(variant).group_moments;
  int width = 4;
  while (width > 1 && (group.channels % (width * kWarp) != 0 || moments * width > budget)) width /= 2;
  return width;
}

class SplineSource : Source {
 public:
  std::string write(const Convolution& kernel, const Variant& variant, bool backward) && {
    write_preamble(variant.float64, variant.deterministic);
    line("#include \"backends/gpu/kernels/convolution.hpp\"\nnamespace freshet::cuda {");
    std::vector<std::string> names;
    for (const Convolution::Group& group : kernel.groups) {
      names.push_back(text("Group", names.size()));
      line("struct ", names.back(), " {");
      line("  static constexpr bool kEmbedded = ", kernel.embedding != nullptr, ";");
      line("  static constexpr int kWidth = ", lane_width(group, variant), ", kFirstColumn = ", group.first_column,
           ", kInputWidth = ", kernel.input_width, ";");
      line("  static constexpr int kLowestDegree = ", group.paths.front().edge_degree,
           ", kEdgeDegree = ", group.paths.back().edge_degree, ", kSlotDegree = ", kernel.edge_degree, ";");
      write_paths(group, true, [](const Convolution::Path& path) { return path.edge_degree * path.edge_degree; });
      line("};");
    }
    // Four blocks on a multiprocessor hide more latency than the registers of three would.
    line("extern \"C\" __global__ void __launch_bounds__(kBlockThreads, ", variant.float64 ? 2 : 4,
         ") convolve(const Operands<Real> operands) {");
    line("  const int atom = own_atom(operands);");
    line("  if (atom >= 0) sweep_splines<", backward, ", ", join(names, ", "), ">(operands, atom);");
    line("}\n}");
    return std::move(source_);
  }
};

}  // namespace

std::string spline_source(const Convolution& kernel, const Variant& variant, bool backward) {
  return SplineSource().write(kernel, variant, backward);
}

int spline_slices(const Convolution& kernel, const Variant& variant, bool backward) {
  if (backward && variant.deterministic) return 1;
  int count = 0;
  for (const Convolution::Group& group : kernel.groups) count += group.channels / (kWarp * lane_width(group, variant));
  return count;
}

double spline_cost(const Convolution& kernel, const Variant& variant) {
  // For reading and blending a weight and its slope; and for a lane's reading of an edge and summing of its adjoints.
  constexpr double kWeightCost = 27, kLaneCost = 90;
  double cost = kWeightCost * kernel.columns;
  for (const Convolution::Group& group : kernel.groups) {
    const int weighted = (2 * group.input_degree + 1) * int(group.paths.size());
    cost += group.channels * (3 * moments_of(group) + 4 * weighted + kLaneCost / lane_width(group, variant));
  }
  return cost;
}

std::string folded_source(const RadialSums& sums, bool backward) {
  return text(preamble(false, false), "#include \"backends/gpu/kernels/radial_sums.hpp\"\nnamespace freshet::cuda {\n",
              "extern \"C\" __global__ void __launch_bounds__(kBlockThreads)\n",
              "    convolve(const Operands<Real> operands, const RadialSums sums) {\n  ",
              backward ? "pull_back_basis<" : "sum_basis<", sums.degree, ", ", sums.rank, ">(operands, sums);\n}\n}\n");
}

std::string edge_tiles_source() {
  return preamble(false, false) + "#include \"backends/gpu/kernels/make_edge_tiles.hpp\"\n";
}

std::string direct_network_source(const Variant& variant) {
  return preamble(variant.float64, false) + "#include \"backends/gpu/kernels/direct_network.hpp\"\n";
}

bool may_tile_edges(const Variant& variant) { return variant.tensor_cores && !variant.deterministic; }

std::vector<std::string> likely_convolution_sources(const Program& program, const Variant& variant) {
  std::vector<std::string> sources;
  for (const Kernel& each : program.kernels) {
    const auto* kernel = std::get_if<Convolution>(&each);
    if (!kernel || (kernel->embedding && may_fold(variant.float64, variant.deterministic))) continue;
    std::optional<TiledJobs> jobs;
    if (may_tile_edges(variant)) jobs.emplace(*kernel);
    for (const bool backward : {false, true}) {
      if (backward && program.energy < 0) continue;
      sources.push_back(jobs ? jobs->source(backward) : spline_source(*kernel, variant, backward));
    }
  }
  return sources;
}

std::vector<std::string> all_convolution_sources(const Program& program, const Variant& variant) {
  std::vector<std::string> sources;
  if (may_tile_edges(variant)) sources.push_back(edge_tiles_source());
  if (!variant.deterministic) sources.push_back(direct_network_source(variant));
  for (const Kernel& each : program.kernels) {
    const auto* kernel = std::get_if<Convolution>(&each);
    if (!kernel) continue;
    for (const bool backward : {false, true}) {
      sources.push_back(spline_source(*kernel, variant, backward));
      if (may_tile_edges(variant)) sources.push_back(TiledJobs(*kernel).source(backward));
      if (kernel->embedding && may_fold(variant.float64, variant.deterministic)) {
        sources.push_back(folded_source({kernel->edge_degree, 2 * kBasisStep, 0, 0, {}}, backward));
      }
    }
  }
  return sources;
}

}  // namespace freshet::cuda
