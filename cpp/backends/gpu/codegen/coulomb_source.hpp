#pragma once

#include "backends/gpu/codegen/emitter.hpp"
#include "backends/gpu/codegen/source.hpp"
#include "long_range/precision.hpp"

namespace freshet::cuda {

// One for each of the model's Coulomb sums, in their order. They differ only in the degree, so most are the same.
inline std::vector<std::string> coulomb_sources(const Model& model, const Variant& variant) {
  std::vector<std::string> sources;
  for (const auto& [value, sum] : model.coulomb_sums) {
    sources.push_back(text(preamble(variant.float64, variant.deterministic), "constexpr int kDegree = ", sum.degree,
                           ";\nconstexpr bool kWideMesh = ", int(needs_wide_mesh(model)),
                           ";\n#include \"backends/gpu/kernels/coulomb.hpp\"\n"));
  }
  return sources;
}

}  // namespace freshet::cuda
