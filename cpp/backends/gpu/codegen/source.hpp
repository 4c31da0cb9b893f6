// What all generated GPU source is written with.
#pragma once

#include <map>

#include "plan/kernels.hpp"
#include "support/error.hpp"

namespace freshet::cuda {

inline std::string real(double value) { return text("Real(", std::hexfloat, value, ")"); }

inline std::string literal(int value) { return text(value); }
inline std::string literal(double value) { return text(std::hexfloat, value); }
inline std::string literal(Activation value) { return text("Activation(", int(value), ")"); }

template <class Items, class Write>
std::string join(const Items& items, const char* separator, Write write) {
  std::string result;
  for (const auto& item : items) result += text(result.empty() ? "" : separator, write(item));
  return result;
}

inline std::string join(const std::vector<std::string>& items, const char* separator) {
  return join(items, separator, [](const std::string& item) { return item; });
}

// Of a struct that has visit_fields().
template <class Body>
std::string literal(const char* type, const Body& body) {
  std::string result;
  body.visit_fields([&](auto... fields) { result = text(type, "{", join({literal(fields)...}, ", "), "}"); });
  return result;
}

inline std::string preamble(bool float64, bool deterministic) {
  return text("using Real = ", float64 ? "double" : "float", ";\nconstexpr bool kDeterministic = ", deterministic,
              ";\n");
}

class Source {
 protected:
  template <class... Parts>
  void line(const Parts&... parts) {
    source_ += text(parts..., "\n");
  }

  void write_preamble(bool float64, bool deterministic) { source_ += preamble(float64, deterministic); }

  // The members of a group's struct that give its sizes, its paths and their coupling tensors.
  template <class FirstHarmonic>
  void write_paths(const Convolution::Group& group, bool unit_scalar, FirstHarmonic first_harmonic) {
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
      paths.push_back(text("visit(Path<", paths.size(), ", ", first_harmonic(path), ", ", moments, ", Moments<",
                           features, ", ", 2 * path.edge_degree + 1, ", ", bits[0], "ull, ", bits[1], "ull, ",
                           unit_scalar, ">>{});"));
      for (const Convolution::Coupling& coupling : path.couplings) {
        const int output = int(output_offsets.size()) + coupling.component, moment = moments + coupling.moment;
        by_output[output].push_back(text(real(coupling.factor), " * m[", moment, "]"));
        by_moment[moment].push_back(text(real(coupling.factor), " * y[", output, "]"));
      }
      for (int k = 0; k < path.output_components; ++k)
        output_offsets.push_back(path.output_offset + k * group.channels);
      moments += int(path.needed.size());
    }
    line("  static constexpr int kChannels = ", group.channels, ", kPaths = ", paths.size(),
         ", kInputOffset = ", group.input_offset, ", kFeatures = ", features, ", kMoments = ", moments,
         ", kOutputs = ", output_offsets.size(), ";");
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

  std::string source_;
};

}  // namespace freshet::cuda
