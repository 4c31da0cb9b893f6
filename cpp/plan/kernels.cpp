#include "plan/kernels.hpp"

#include <algorithm>
#include <map>
#include <numeric>

namespace freshet {
namespace {

Map map_onto(const Blocks& blocks) {
  Map map;
  const std::vector<int> offsets = block_offsets(blocks);
  for (size_t b = 0; b < blocks.size(); ++b) {
    map.targets.push_back({offsets[b], blocks[b].channels, blocks[b].components(), {}, {}});
  }
  return map;
}

void add_source(Map& map, int target, const Blocks& blocks, int source, const Tensor& matrix) {
  const int channels = blocks[source].channels;
  map.targets[target].sources.push_back(
      {block_offsets(blocks)[source], channels, map.reserve(matrix, size_t(channels) * map.targets[target].channels)});
}

bool fits(const Convolution::Group& group, const Convolution::Path& path, const Machine& machine) {
  const Convolution::Path& first = group.paths.front();
  if (machine.one_kind_per_group && (first.edge_degree != path.edge_degree || first.diagonal != path.diagonal)) {
    return false;
  }
  return moments_of(group) + path.moments() <= machine.group_moments;
}

}  // namespace

int Convolution::Path::moments() const { return int(std::count(needed.begin(), needed.end(), true)); }

Convolution::Path describe_path(const Tensor& coupling, int index, int output_offset) {
  const int features = coupling.shape[0], harmonics = coupling.shape[1], components = coupling.shape[2];
  Convolution::Path path{index, output_offset, components, harmonics / 2, {}, {}, features == harmonics};
  path.needed.resize(features * harmonics);
  for (int entry = 0; entry < int(coupling.values.size()); ++entry) {
    if (coupling.values[entry] == 0) continue;
    const int moment = entry / components;
    path.couplings.push_back({moment, entry % components, coupling.values[entry]});
    path.needed[moment] = true;
    path.diagonal &= moment / harmonics == moment % harmonics;
  }
  return path;
}

int moments_of(const Convolution::Group& group) {
  int moments = 0;
  for (const Convolution::Path& path : group.paths) moments += path.moments();
  return moments;
}

void join_group(std::vector<Convolution::Group>& groups, const Block& source, int input_offset,
                const Convolution::Path& path, const std::function<bool(const Convolution::Group&)>& has_room) {
  auto group = std::find_if(groups.begin(), groups.end(), [&](const Convolution::Group& candidate) {
    return candidate.input_offset == input_offset && has_room(candidate);
  });
  if (group == groups.end()) group = groups.insert(group, {input_offset, source.channels, source.degree, 0, {}});
  group->paths.push_back(path);
}

Map describe_map(const Linear& op, int input, bool with_biases, const Layouts& layouts) {
  Map map = map_onto(layouts[op.output]);
  for (const Linear::Term& term : op.terms) {
    if (term.input == input) add_source(map, term.target, layouts[input], term.source, term.weight);
  }
  for (const Linear::Bias& bias : op.biases) {
    Map::Target& target = map.targets[bias.target];
    if (with_biases) target.biases.push_back(map.reserve(bias.weight, target.channels));
  }
  return map;
}

Map describe_adjoint_map(const Linear& op, int input, const Layouts& layouts) {
  Map map = map_onto(layouts[input]);
  map.transposed = true;
  for (const Linear::Term& term : op.terms) {
    if (term.input == input) add_source(map, term.source, layouts[op.output], term.target, term.weight);
  }
  return map;
}

Convolution describe(const Convolve& op, const Linear* embedding, const Layouts& layouts, const Machine& machine) {
  const std::vector<int> inputs = block_offsets(layouts[op.input]), outputs = block_offsets(layouts[op.output]);
  Convolution result{&op, {}, 0, 0, inputs.back(), embedding};
  std::vector<int> order(op.paths.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) {
    return std::pair(op.paths[a].source, op.paths[a].edge_degree) <
           std::pair(op.paths[b].source, op.paths[b].edge_degree);
  });
  for (const int index : order) {
    const int source = op.paths[index].source;
    const Convolution::Path path = describe_path(op.paths[index].coupling, index, outputs[index]);
    join_group(result.groups, layouts[op.input][source], inputs[source], path,
               [&](const Convolution::Group& group) { return fits(group, path, machine); });
    result.edge_degree = std::max(result.edge_degree, path.edge_degree);
  }
  for (Convolution::Group& group : result.groups) {
    group.first_column = result.columns;
    result.columns += group.columns();
  }
  return result;
}

RowKernel describe(const RowOperator& op, const Layouts& layouts) {
  const auto plan = [&](const auto& kind) {
    auto [parts, weights] = kind.plan(op.layouts(layouts));
    return RowKernel{kind.kKind,       kind.kBody,        kind.kHeader, kind.kAdjointReadsOutput,
                     std::move(parts), std::move(weights)};
  };
  return std::visit(plan, op.kind);
}

Polynomial describe(const Contract& op, const Layouts& layouts) {
  const int channels = layouts[op.input][0].channels;
  Polynomial result{&op,
                    {},
                    {},
                    channels,
                    block_offsets(layouts[op.input]).back() / channels,
                    block_offsets(layouts[op.output]).back() / channels};
  std::map<std::vector<int>, std::map<int, std::vector<int>>> terms_by_product_and_target;
  for (size_t t = 0; t < op.terms.size(); ++t) {
    const Contract::Term& term = op.terms[t];
    terms_by_product_and_target[{term.factors.begin(), term.factors.end() - 1}][term.target].push_back(int(t));
  }
  for (const auto& [factors, by_target] : terms_by_product_and_target) {
    result.products.push_back({factors, {}});
    for (const auto& [target, terms] : by_target) {
      Polynomial::Sum sum{target, {}};
      for (const int term : terms) sum.last_factors.push_back(op.terms[term].factors.back());
      result.products.back().sums.push_back(std::move(sum));
      result.terms.insert(result.terms.end(), terms.begin(), terms.end());
    }
  }
  return result;
}

}  // namespace freshet
