#include "training/product.hpp"

#include <algorithm>
#include <cmath>

#include "math/harmonics.hpp"
#include "support/error.hpp"

namespace freshet::training {
namespace {

constexpr int kMostChannels = 4096, kMostBlocks = 256, kMostPaths = 2048;

template <class... Parts>
void require(bool holds, const Parts&... what) {
  if (!holds) fail(FRESHET_BAD_ARGUMENT, "A convolution must have ", what..., ".");
}

RowLayout lay_out(const freshet_block* blocks, int count, int panel) {
  require(count >= 0 && count <= kMostBlocks, "at most ", kMostBlocks, " irreps in a row");
  RowLayout layout;
  for (int b = 0; b < count; ++b) {
    const auto [channels, degree] = blocks[b];
    require(channels >= 0 && channels <= kMostChannels, "multiplicities of at most ", kMostChannels);
    require(degree >= 0 && degree <= 2 * kMaxDegree, "irreps with l at most ", 2 * kMaxDegree);
    const int components = 2 * degree + 1, wide = padded({{channels, degree}}, panel)[0].channels;
    layout.blocks.push_back({layout.width, channels, components, layout.packed_width, wide});
    layout.width += channels * components;
    layout.packed_width += wide * components;
  }
  return layout;
}

void check_path(const Product& product, const freshet_path& path) {
  require(size_t(path.input) < product.inputs.blocks.size() && size_t(path.output) < product.outputs.blocks.size(),
          "paths between its own irreps");
  const BlockPlace &input = product.inputs.blocks[path.input], &output = product.outputs.blocks[path.output];
  require(input.components / 2 <= kMaxDegree && path.edge_degree >= 0 && path.edge_degree <= kMaxDegree,
          "input and edge irreps with l at most ", kMaxDegree);
  require(path.first_harmonic >= 0 && Offset(path.first_harmonic) + 2 * path.edge_degree < product.harmonics,
          "paths within its harmonics");
  require(input.channels > 0 && output.channels > 0 && (path.mixes || input.channels == output.channels),
          "paths whose multiplicities fit");
  const Offset last = path.first_weight + Offset(input.channels - 1) * path.weight_stride;
  require(
      path.first_weight >= 0 && path.weight_stride > 0 && last + (path.mixes ? output.channels : 1) <= product.weights,
      "paths within its weights");
}

void add_path(Product& product, const freshet_path& path) {
  const BlockPlace &input = product.inputs.blocks[path.input], &output = product.outputs.blocks[path.output];
  const int harmonics = 2 * path.edge_degree + 1, moments = input.components * harmonics;
  const auto add_weights = [&](int first_component, int components, int first_column, int stride) {
    Tensor coupling{{input.components, harmonics, components}, {}};
    for (int entry = 0; entry < moments * components; ++entry) {
      const double value = path.coupling[entry / components * output.components + first_component + entry % components];
      require(std::isfinite(value), "finite path weights");
      coupling.values.push_back(value);
    }
    product.members[path.mixes != 0].push_back(
        {{input.padded, input.components / 2},
         input.packed_offset,
         describe_path(coupling, int(product.path_weights.size()), output.packed_offset)});
    product.path_weights.push_back(
        {path.input, input.channels, path.first_harmonic, harmonics, first_column, stride, output.offset});
  };
  if (!path.mixes) return add_weights(0, output.components, path.first_weight, path.weight_stride);
  int& columns = product.state_columns[path.input];
  product.uvw_maps.push_back(
      {path.input, input.channels, input.padded, columns, path.first_weight, path.weight_stride, output});
  for (int k = 0; k < output.components; ++k, columns += input.padded) add_weights(k, 1, columns, 1);
}

}  // namespace

Product plan_product(const freshet_product& given, int panel) {
  require(given.path_count >= 0 && given.path_count <= kMostPaths, "at most ", kMostPaths, " paths");
  Product product;
  product.panel = panel;
  product.harmonics = given.harmonics;
  product.weights = given.weights;
  product.inputs = lay_out(given.inputs, given.input_count, panel);
  product.outputs = lay_out(given.outputs, given.output_count, panel);
  product.state_columns.resize(given.input_count);
  std::vector<int> writers(given.output_count);
  for (int p = 0; p < given.path_count; ++p) {
    check_path(product, given.paths[p]);
    add_path(product, given.paths[p]);
    ++writers[given.paths[p].output];
  }
  product.writes_outputs_once = product.uvw_maps.empty() && !product.members[0].empty() &&
                                std::all_of(writers.begin(), writers.end(), [](int count) { return count == 1; });
  for (std::vector<Product::Member>& members : product.members) {
    const auto key = [&](const Product::Member& member) {
      return std::pair(member.input_offset, product.path_weights[member.path.index].first_harmonic);
    };
    std::stable_sort(members.begin(), members.end(), [&](const auto& a, const auto& b) { return key(a) < key(b); });
  }
  std::stable_sort(product.uvw_maps.begin(), product.uvw_maps.end(),
                   [](const UvwMap& a, const UvwMap& b) { return a.input < b.input; });
  return product;
}

std::vector<Convolution::Group> group_paths(const Product& product, bool uvw, int most_panels, int most_moments) {
  std::vector<Convolution::Group> groups;
  for (const Product::Member& member : product.members[uvw]) {
    const PathWeights& weights = product.path_weights[member.path.index];
    // Scalars cost little to read again, and fewer paths over more channels have fewer harmonics to sum over lanes.
    const bool widens = !uvw && member.source.degree == 0 && member.source.channels % (2 * product.panel) == 0;
    const int most_paths = widens ? most_panels / 2 : most_panels;
    join_group(groups, member.source, member.input_offset, member.path, [&](const Convolution::Group& group) {
      const int span =
          weights.first_harmonic + weights.harmonics - product.path_weights[group.paths[0].index].first_harmonic;
      return int(group.paths.size()) < most_paths && span <= kMaxHarmonics &&
             moments_of(group) + member.path.moments() <= most_moments;
    });
  }
  return groups;
}

}  // namespace freshet::training
