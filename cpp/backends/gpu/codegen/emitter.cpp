#include "backends/gpu/codegen/emitter.hpp"

#include <algorithm>

#include "backends/gpu/codegen/frame_source.hpp"
#include "backends/gpu/codegen/source.hpp"
#include "backends/gpu/kernels/arguments.hpp"

namespace freshet::cuda {
namespace {

// The registers that a thread may spend on moments. With the rest of its work, that makes about 128.
int moment_budget(bool float64) { return float64 ? 40 : 80; }

// A gate's parts write different entries, so they can run side by side. Others run one after another.
int concurrent_parts(const RowKernel& kernel) {
  const auto* gates = std::get_if<std::vector<GatePart>>(&kernel.parts);
  return gates ? int(gates->size()) : 1;
}

// The warps that share each part of a row. A sum over the row needs it all in one warp.
int warps_per_part(const RowKernel& kernel, bool backward) {
  // The channels in one load of a warp, and the loads that it should have in flight.
  constexpr int kChannels = 4 * kWarp, kLoads = 4;
  int warps = 1;
  if (const auto* gates = std::get_if<std::vector<GatePart>>(&kernel.parts)) {
    for (const GatePart& part : *gates) warps = std::max(warps, (part.channels - 1) / kChannels + 1);
  } else if (const auto* rows = std::get_if<std::vector<NormaliseRow>>(&kernel.parts); rows && !backward) {
    warps = (rows->front().width - 1) / (kLoads * kChannels) + 1;
  }
  return warps;
}

std::string row_calls(const RowKernel& kernel) {
  std::vector<std::string> calls;
  const std::string warps =
      text("(kBackward ? ", warps_per_part(kernel, true), " : ", warps_per_part(kernel, false), ")");
  const auto call = [&](const auto& part) {
    calls.push_back(text("if (blockIdx.y / ", warps, " == ", calls.size() % concurrent_parts(kernel),
                         ") run_row<kBackward, ", warps, ">(operands, ", kernel.on_edges ? "row" : "atom", ", ",
                         literal(kernel.body, part), ");"));
  };
  const auto call_each = [&](const auto& parts) {
    for (const auto& part : parts) call(part);
  };
  std::visit(call_each, kernel.parts);
  return join(calls, "\n  ");
}

// Empty unless other kernels may share its functions, as those of a model's layers do.
std::string shared_source(const Kernel& kernel) {
  if (const auto* rows = std::get_if<RowKernel>(&kernel)) return row_calls(*rows);
  const auto* frames = std::get_if<FrameKernel>(&kernel);
  return frames ? body_of(*frames, false) + body_of(*frames, true) : "";
}

// The first kernel whose functions are the same. Only that one's are compiled.
int first_alike(const Program& program, int kernel) {
  const std::string source = shared_source(program.kernels[kernel]);
  const std::string_view name = name_of(program.kernels[kernel]);
  for (int other = 0; other < kernel && !source.empty(); ++other) {
    if (name_of(program.kernels[other]) == name && shared_source(program.kernels[other]) == source) return other;
  }
  return kernel;
}

// Null unless the kernel is one of those that only Hopper has.
const char* hopper_header(const Kernel& kernel) {
  if (const auto* map = std::get_if<Map>(&kernel)) return map->wide ? "wide_map" : nullptr;
  const auto* frames = std::get_if<FrameKernel>(&kernel);
  if (frames && frames->weighting) return "weighted_rotation";
  return frames && frames->kind == FrameKernel::Kind::network ? "radial_network" : nullptr;
}

class Emitter : Source {
 public:
  Emitter(const Program& program, const Variant& variant)
      : program_(program),
        float64_(variant.float64),
        deterministic_(variant.deterministic),
        shapes_(map_shapes(variant)) {}

  std::string run() && {
    write_preamble(float64_, deterministic_);
    for (const char* header : {"halo", "map", "neighbours", "pointwise", "polynomial", "results"}) {
      line("#include \"backends/gpu/kernels/", header, ".hpp\"");
    }
    if (const auto& dispersion = program_.model->dispersion) {
      line("constexpr bool kZeroDamping = ", dispersion->zero_damping, ";");
      line("#include \"backends/gpu/kernels/dispersion.hpp\"");
    }
    const bool has_frames = program_.has_edge_values() && !program_.model->pair_basis;
    if (program_.has_edge_values() && !has_frames) {
      line("#include \"backends/gpu/kernels/edge_values.hpp\"");
    } else if (has_frames) {
      line("#include \"backends/gpu/kernels/frame_moments.hpp\"\n#include \"backends/gpu/kernels/frames.hpp\"");
    }
    if (program_.model->sums_over_structures()) line("#include \"backends/gpu/kernels/structure_sums.hpp\"");
    for (const Kernel& kernel : program_.kernels) {
      if (const auto* rows = std::get_if<RowKernel>(&kernel)) line("#include \"", rows->header, "\"");
    }
    line("#include \"backends/gpu/kernels/blocks/dependent_launch.hpp\"");
    line("#include \"backends/gpu/kernels/transfers.hpp\"");
    if (!shapes_.empty()) {
      line("constexpr int kTileSide = 64;\n#include \"backends/gpu/kernels/tiled_map.hpp\"");
      line("#include \"backends/gpu/kernels/spread_map.hpp\"");
    }
    for (const Kernel& kernel : program_.kernels) {
      if (const char* header = hopper_header(kernel)) line("#include \"backends/gpu/kernels/", header, ".hpp\"");
    }
    line("namespace freshet::cuda {");
    for (const MapShape shape : shapes_) write_tiled_map(shape);
    for (const Kernel& kernel : program_.kernels) {
      if (first_alike(program_, kernel_) == kernel_) std::visit([&](const auto& each) { write(each); }, kernel);
      ++kernel_;
    }
    line("}");
    return std::move(source_);
  }

 private:
  // `body` may use kBackward, operands, and atom, or row if the kernel goes by edges.
  void function(bool backward, const std::string& body, const std::string& find_atom = "own_atom") {
    const bool by_edges = goes_by_edges(program_.kernels[kernel_], backward);
    const char* index = by_edges ? "row" : "atom";
    // Four blocks on a multiprocessor hide more latency than the registers of three would, but moments need those.
    const auto* frames = std::get_if<FrameKernel>(&program_.kernels[kernel_]);
    const int resident = float64_ ? 2 : frames && backward && frames->kind == FrameKernel::Kind::moments ? 3 : 4;
    line("extern \"C\" __global__ void __launch_bounds__(kBlockThreads, ", resident, ") ",
         function_name(program_, kernel_, backward), "(const Operands<Real> operands) {");
    line("  [[maybe_unused]] constexpr bool kBackward = ", backward, ";");
    if (waits_for_previous_kernel(program_.kernels[kernel_])) line("  follow_previous_kernel();");
    line("  const int ", index, " = ", by_edges ? "own_edge_row" : find_atom, "(operands);");
    line("  if (", index, " < 0) return;");
    line("  ", body);
    line("}");
  }

  void functions(const std::string& body, const char* find_atom = "own_atom") {
    for (const bool backward : {false, true}) function(backward, body, find_atom);
  }

  void write_tiled_map(MapShape shape) {
    line("extern \"C\" __global__ void __launch_bounds__(", shape.threads(), ", ", shape.resident, ") ",
         function_name(shape), "(const Operands<Real> operands, const MapTables tables) {");
    line("  ", shape.is_spread() ? "SpreadMap" : text("TiledMap<", shape.groups, ", ", shape.tiles, ">"),
         "(operands, tables).run();\n}");
  }

  void write(const Map&) {}
  void write(const Convolution&) {}  // see convolution_source.hpp
  void write(const Seed& kernel) { functions(text("seed(operands, atom, ", kernel.components, ");")); }
  void write(const PairSum& kernel) {
    functions(text("sum_pairs<kBackward, ", kernel.adjoint_parts, ">(operands, atom);"), "atom_of_block");
  }

  void write(const EdgeSetup& kernel) {
    functions(text("set_up_edges<", kernel.degree, ", kBackward>(operands, atom);"));
  }
  void write(const Gathering& kernel) { with_harmonics("gather", kernel.channels, kernel.degree); }
  void write(const Tabulated<Projection>& kernel) { with_harmonics("project", kernel.channels, kernel.degree); }

  void with_harmonics(const char* name, int channels, int degree) {
    functions(text(name, "<", degree, ", kBackward>(operands, atom, {", channels, ", ", degree, "});"));
  }

  void write(const Tabulated<Activating>& kernel) {
    functions(text("activate_edges<kBackward>(operands, atom, {", kernel.channels, ", Activation(",
                   int(kernel.activation), "), ", kernel.has_input, ", ", kernel.tabulated, "});"));
  }

  void write(const RowKernel& kernel) { functions(row_calls(kernel)); }

  void write(const FrameKernel& kernel) {
    for (const bool backward : {false, true}) {
      if (persistent_bytes(kernel, backward) == 0) {
        function(backward, body_of(kernel, backward), atom_finder(kernel));
        continue;
      }
      line("extern \"C\" __global__ void __launch_bounds__(kHopperThreads, 1) ",
           function_name(program_, kernel_, backward), "(const Operands<Real> operands) {\n  ",
           body_of(kernel, backward), "\n}");
    }
  }

  void write(const Copy& kernel) {
    functions(text("run_row<kBackward, 1>(operands, atom, CopyRow{", kernel.width, ", ", kernel.of_state, "});"));
  }

  void write(const Polynomial& kernel) {
    line("struct Terms", kernel_, " {");
    line("  static constexpr int kChannels = ", kernel.channels, ", kInputs = ", kernel.inputs,
         ", kOutputs = ", kernel.outputs, ", kCount = ", kernel.terms.size(), ";");
    const NormaliseRow division = kernel.division.value_or(NormaliseRow{});
    line("  static constexpr bool kDivides = ", kernel.division.has_value(), ";");
    line("  static constexpr double kOffset = ", literal(division.offset), ", kSlope = ", literal(division.slope), ";");
    line("  FRESHET_INLINE static void forward(const Real* w, const Real* x, Real* y) {");
    write_terms(kernel, false);
    line("  }");
    line("  FRESHET_INLINE static void backward(const Real* w, const Real* x, const Real* dy, Real* dx) {");
    write_terms(kernel, true);
    line("  }");
    line("};");
    functions(text("contract<Terms", kernel_, ", kBackward>(operands, atom);"));
  }

  void write_terms(const Polynomial& kernel, bool backward) {
    int term = 0;
    for (const Polynomial::Product& product : kernel.products) {
      const auto times_factors = [&](const int* skipped) {
        std::string result;
        for (const int& factor : product.factors) result += &factor == skipped ? "" : text(" * x[", factor, "]");
        return result;
      };
      line("    {");
      line("      const Real p = Real(1)", times_factors(nullptr), ";");
      std::vector<std::string> pulls;
      for (const Polynomial::Sum& sum : product.sums) {
        std::vector<std::string> terms;
        for (const int last : sum.last_factors) {
          line("      const Real c", term, " = __ldg(w + ", term * kWarp, ");");
          if (backward) line("      dx[", last, "] += c", term, " * (p * dy[", sum.target, "]);");
          terms.push_back(text("c", term++, " * x[", last, "]"));
        }
        if (!backward) line("      y[", sum.target, "] += p * (", join(terms, " + "), ");");
        pulls.push_back(text("dy[", sum.target, "] * (", join(terms, " + "), ")"));
      }
      if (backward && !product.factors.empty()) {
        line("      const Real dp = ", join(pulls, " + "), ";");
        for (const int& factor : product.factors) line("      dx[", factor, "] += dp", times_factors(&factor), ";");
      }
      line("    }");
    }
  }

  const Program& program_;
  bool float64_, deterministic_;
  std::vector<MapShape> shapes_;
  int kernel_ = 0;
};

}  // namespace

Machine machine(const Variant& variant) {
  const bool is_hopper = variant.tensor_cores && variant.architecture == 90;
  return {kWarp, false, moment_budget(variant.float64), variant.tensor_cores, true, is_hopper};
}

std::string emit(const Program& program, const Variant& variant) { return Emitter(program, variant).run(); }

std::string function_name(const Program& program, int kernel, bool backward) {
  return text(name_of(program.kernels[kernel]), "_", first_alike(program, kernel), backward ? "_backward" : "_forward");
}

unsigned persistent_bytes(const Kernel& kernel, bool backward) {
  const auto* frames = std::get_if<FrameKernel>(&kernel);
  return frames ? persistent_bytes(*frames, backward) : 0;
}

bool waits_for_previous_kernel(const Kernel& kernel) {
  return std::holds_alternative<Map>(kernel) || std::holds_alternative<RowKernel>(kernel) ||
         std::holds_alternative<Polynomial>(kernel) || std::holds_alternative<Seed>(kernel) ||
         std::holds_alternative<PairSum>(kernel) || std::holds_alternative<FrameKernel>(kernel);
}

std::vector<MapShape> map_shapes(const Variant& variant) {
  if (!variant.tensor_cores) return {};
  std::vector<MapShape> shapes{{1, 1, 3}, {1, 2, 2}, {2, 2, 1}};
  // A spread map adds the slices in another order, which would tie an atom's bits to the size of its batch.
  if (!variant.deterministic) shapes.insert(shapes.begin(), {0, 0, 2});
  return shapes;
}

std::string function_name(MapShape shape) {
  return shape.is_spread() ? "spread_map" : text("tiled_map_", shape.rows(), "x", shape.columns());
}

bool goes_by_edges(const Kernel& kernel, bool backward) {
  if (const auto* frames = std::get_if<FrameKernel>(&kernel)) return goes_by_edges(*frames, backward);
  return std::holds_alternative<RowKernel>(kernel) && std::get<RowKernel>(kernel).on_edges;
}

int slices(const Kernel& kernel, bool backward) {
  if (const auto* frames = std::get_if<FrameKernel>(&kernel)) return slices_of(*frames, backward);
  if (const auto* rows = std::get_if<RowKernel>(&kernel))
    return concurrent_parts(*rows) * warps_per_part(*rows, backward);
  if (const auto* polynomial = std::get_if<Polynomial>(&kernel)) return polynomial->channels / kWarp;
  if (std::holds_alternative<PairSum>(kernel)) return kBlockWarps;
  if (const auto* gathering = std::get_if<Gathering>(&kernel))
    return backward ? kEdgeShares : gathering->channels / kWarp;
  if (std::holds_alternative<Tabulated<Projection>>(kernel)) return backward ? 1 : kEdgeShares;
  if (std::holds_alternative<Tabulated<Activating>>(kernel)) return kEdgeShares;
  return 1;
}

}  // namespace freshet::cuda
