#include "cuda/emitter.hpp"

#include <algorithm>
#include <map>

#include "cuda/kernels/arguments.hpp"
#include "error.hpp"

namespace freshet::cuda {
namespace {

// The registers that a thread may spend on moments. With the rest of its work, that makes about 128.
int moment_budget(bool float64) { return float64 ? 40 : 80; }

// The channels that one lane takes. More of them share each edge's reading and summing.
int lane_width(const Convolution::Group& group, bool float64) {
  int moments = 0, width = 4;
  for (const Convolution::Path& path : group.paths) moments += path.moments();
  while (width > 1 && (group.channels % (width * kWarp) != 0 || moments * width > moment_budget(float64))) width /= 2;
  return width;
}

std::string real(double value) { return text("Real(", std::hexfloat, value, ")"); }

template <class Items, class Write>
std::string join(const Items& items, const char* separator, Write write) {
  std::string result;
  for (const auto& item : items) result += text(result.empty() ? "" : separator, write(item));
  return result;
}

std::string join(const std::vector<std::string>& items, const char* separator) {
  return join(items, separator, [](const std::string& item) { return item; });
}

class Emitter {
 public:
  Emitter(const Program& program, const Variant& variant)
      : program_(program), float64_(variant.float64), deterministic_(variant.deterministic) {}

  std::string run() && {
    line("using Real = ", float64_ ? "double" : "float", ";");
    line("constexpr bool kDeterministic = ", deterministic_, ";");
    for (const char* header :
         {"convolution", "halo", "map", "motion", "neighbours", "pointwise", "polynomial", "results"}) {
      line("#include \"cuda/kernels/", header, ".hpp\"");
    }
    line("namespace freshet::cuda {");
    for (const Kernel& kernel : program_.kernels) {
      std::visit([&](const auto& each) { write(each); }, kernel);
      ++kernel_;
    }
    line("}");
    return std::move(source_);
  }

 private:
  template <class... Parts>
  void line(const Parts&... parts) {
    source_ += text(parts..., "\n");
  }

  // `body` may use kBackward, operands and atom.
  void functions(const std::string& body) {
    for (const bool backward : {false, true}) {
      // Four blocks on a multiprocessor hide more latency than the registers of three would.
      line("extern \"C\" __global__ void __launch_bounds__(kBlockThreads, ", float64_ ? 2 : 4, ") ",
           function_name(program_, kernel_, backward), "(const Operands<Real> operands) {");
      line("  [[maybe_unused]] constexpr bool kBackward = ", backward, ";");
      line("  const int atom = own_atom(operands);");
      line("  if (atom < 0) return;");
      line("  ", body);
      line("}");
    }
  }

  void write(const Map&) {}
  void write(const Seed&) { functions("seed(operands, atom);"); }
  void write(const PairSum&) { functions("sum_pairs<kBackward>(operands, atom);"); }

  void write(const Scaling& kernel) {
    functions(text("normalise<kBackward>(operands, atom, ", real(kernel.offset), ", ", real(kernel.slope), ", ",
                   kernel.width, ");"));
  }

  void write(const Gating& kernel) {
    std::vector<std::string> body;
    if (!kernel.covers_input)
      body.push_back(text("if (kBackward) clear_input_adjoint(operands, atom, ", kernel.input_width, ");"));
    for (const GatePart& part : kernel.parts) {
      body.push_back(text("gate_part<kBackward>(operands, atom, {", part.gate, ", ", part.source, ", ", part.target,
                          ", ", part.channels, ", ", part.components, ", Activation(", int(part.activation), "), ",
                          real(part.scale), "});"));
    }
    functions(join(body, "\n  "));
  }

  void write(const Polynomial& kernel) {
    line("struct Terms", kernel_, " {");
    line("  static constexpr int kChannels = ", kernel.channels, ", kInputs = ", kernel.inputs,
         ", kOutputs = ", kernel.outputs, ", kCount = ", kernel.terms.size(), ";");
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

  void write(const Convolution& kernel) {
    std::vector<std::string> names;
    for (const Convolution::Group& group : kernel.groups) {
      names.push_back(text("Group", kernel_, "_", names.size()));
      line("struct ", names.back(), " {");
      write_group(kernel, group);
      line("};");
    }
    functions(text("convolve<kBackward, ", join(names, ", "), ">(operands, atom);"));
  }

  void write_group(const Convolution& kernel, const Convolution::Group& group) {
    const int features = 2 * group.input_degree + 1;
    std::vector<std::string> paths;
    std::vector<int> output_offsets;
    std::map<int, std::vector<std::string>> by_output, by_moment;
    int moments = 0;
    for (const Convolution::Path& path : group.paths) {
      unsigned long long bits[2] = {};
      for (size_t moment = 0; moment < path.needed.size(); ++moment) {
        if (path.needed[moment]) bits[moment / 64] |= 1ull << moment % 64;
      }
      paths.push_back(text("visit(Path<", paths.size(), ", ", path.edge_degree, ", ", moments, ", Moments<", features,
                           ", ", 2 * path.edge_degree + 1, ", ", bits[0], "ull, ", bits[1], "ull>>{});"));
      for (const Convolution::Coupling& coupling : path.couplings) {
        const int output = int(output_offsets.size()) + coupling.component, moment = moments + coupling.moment;
        by_output[output].push_back(text(real(coupling.factor), " * m[", moment, "]"));
        by_moment[moment].push_back(text(real(coupling.factor), " * y[", output, "]"));
      }
      for (int k = 0; k < path.output_components; ++k)
        output_offsets.push_back(path.output_offset + k * group.channels);
      moments += int(path.needed.size());
    }
    line("  static constexpr bool kEmbedded = ", kernel.embedding != nullptr, ";");
    line("  static constexpr int kChannels = ", group.channels, ", kWidth = ", lane_width(group, float64_),
         ", kPaths = ", paths.size(), ", kFirstColumn = ", group.first_column, ";");
    line("  static constexpr int kInputWidth = ", kernel.input_width, ", kInputOffset = ", group.input_offset,
         ", kFeatures = ", features, ", kMoments = ", moments, ", kOutputs = ", output_offsets.size(), ";");
    line("  static constexpr int kLowestDegree = ", group.paths.front().edge_degree,
         ", kEdgeDegree = ", group.paths.back().edge_degree, ", kSlotDegree = ", kernel.edge_degree, ";");
    line("  FRESHET_INLINE static int output_offset(int o) {");
    line("    constexpr int kOffsets[] = {", join(output_offsets, ", ", [](int offset) { return offset; }), "};");
    line("    return kOffsets[o];");
    line("  }");
    line("  template <class Visit>");
    line("  FRESHET_INLINE static void for_each_path(Visit visit) {\n    ", join(paths, "\n    "), "\n  }");
    line("  FRESHET_INLINE static void couple(const Real* m, Real* y) {");
    for (int o = 0; o < int(output_offsets.size()); ++o) {
      line("    y[", o, "] = ", by_output.count(o) ? join(by_output[o], " + ") : "0", ";");
    }
    line("  }");
    line("  FRESHET_INLINE static void uncouple(const Real* y, Real* m) {");
    for (const auto& [moment, terms] : by_moment) line("    m[", moment, "] = ", join(terms, " + "), ";");
    line("  }");
  }

  const Program& program_;
  bool float64_, deterministic_;
  int kernel_ = 0;
  std::string source_;
};

}  // namespace

Machine machine(const Variant& variant) { return {kWarp, false, moment_budget(variant.float64)}; }

std::string emit(const Program& program, const Variant& variant) { return Emitter(program, variant).run(); }

std::string function_name(const Program& program, int kernel, bool backward) {
  constexpr const char* kKinds[] = {"map", "convolution", "gate", "polynomial", "scaling", "pair_sum", "seed"};
  static_assert(std::size(kKinds) == std::variant_size_v<Kernel>);
  return text(kKinds[program.kernels[kernel].index()], "_", kernel, backward ? "_backward" : "_forward");
}

int slices(const Kernel& kernel, bool backward, const Variant& variant) {
  if (const auto* polynomial = std::get_if<Polynomial>(&kernel)) return polynomial->channels / kWarp;
  const auto* convolution = std::get_if<Convolution>(&kernel);
  if (!convolution || (backward && variant.deterministic)) return 1;
  int count = 0;
  for (const Convolution::Group& group : convolution->groups)
    count += group.channels / (kWarp * lane_width(group, variant.float64));
  return count;
}

}  // namespace freshet::cuda
