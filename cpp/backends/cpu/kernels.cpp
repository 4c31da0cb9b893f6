// Compiled once for each instruction set, with FRESHET_ISA as its namespace. The linker keeps one copy of each
// standard-library function, from any of them, so kernels use that library only to read sizes and pointers.
#include "backends/cpu/convolution.hpp"
#include "backends/cpu/dispersion.hpp"
#include "backends/cpu/edge_values.hpp"
#include "backends/cpu/frames.hpp"
#include "backends/cpu/map.hpp"
#include "backends/cpu/pointwise.hpp"
#include "backends/cpu/polynomial.hpp"
#include "backends/cpu/radial_sums.hpp"
#include "backends/cpu/training.hpp"

namespace freshet::cpu::FRESHET_ISA {
namespace {

template <class T>
size_t scratch_size_of_any(const Kernel& kernel, int most_edges) {
  if (const auto* convolution = std::get_if<Convolution>(&kernel)) return scratch_size<T>(*convolution, most_edges);
  if (const auto* polynomial = std::get_if<Polynomial>(&kernel)) return scratch_size<T>(*polynomial, most_edges);
  if (std::holds_alternative<PairSum>(kernel)) return EdgeScratch<T>(most_edges).edge_adjoints;
  if (const auto* frames = std::get_if<FrameKernel>(&kernel)) return 2 * size_t(frames->channels);
  return 0;
}

template <class T>
void run_any(const Kernel& kernel, bool backward, const Operands<T>& operands, const Scratch<T>& scratch) {
  std::visit([&](const auto& each) { run(each, backward, operands, scratch); }, kernel);
}

}  // namespace

const Kernels<float> kFloat32{kPanel<float>,
                              scratch_size_of_any<float>,
                              run_any<float>,
                              run_radial_sums<float>,
                              apply_layer<float>,
                              sum_pairs_of_any_pass<float>,
                              multiply_panel_rows<float>,
                              sweep_panel<float>};
const Kernels<double> kFloat64{kPanel<double>,
                               scratch_size_of_any<double>,
                               run_any<double>,
                               nullptr,
                               apply_layer<double>,
                               sum_pairs_of_any_pass<double>,
                               multiply_panel_rows<double>,
                               sweep_panel<double>};

}  // namespace freshet::cpu::FRESHET_ISA
