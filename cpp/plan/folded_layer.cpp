#include "plan/folded_layer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "plan/kernels.hpp"
#include "plan/principal_axes.hpp"
#include "plan/weight_tiles.hpp"
#include "support/host_memory.hpp"

namespace freshet {
namespace {

// Most engines see one set of elements and keep it. After so many, only atoms that repay it at once get a fold.
constexpr int kFreeFolds = 8;
// A GPU keeps the sums of one element in a warp's registers, and an atom's in 48 KB of shared memory.
constexpr int kMostRank = 96, kMostSums = 11 * 1024;
// A typical solid's atoms in a cubic Angstrom.
constexpr double kDensity = 0.08;

int rounded_up(int number, int step) { return (number + step - 1) / step * step; }

// One path for each degree, in order, each of which only multiplies a scalar by the harmonics.
bool has_plain_paths(const Convolution& kernel) {
  int degree = 0;
  for (const Convolution::Group& group : kernel.groups) {
    for (const Convolution::Path& path : group.paths) {
      if (group.input_offset != kernel.groups[0].input_offset || group.input_degree != 0) return false;
      if (path.index != degree || path.edge_degree != degree || path.output_components != 2 * degree + 1) return false;
      if (int(path.couplings.size()) != path.output_components) return false;
      for (int k = 0; k < path.output_components; ++k) {
        const auto [moment, component, factor] = path.couplings[k];
        if (moment != k || component != k || std::abs(factor / path.couplings[0].factor - 1) > 2e-7) return false;
      }
      ++degree;
    }
  }
  return degree > 0;
}

Tensor selected(const Tensor& tensor, const std::vector<int>& elements) {
  if (tensor.shape[0] == 1) return tensor;
  Tensor result{tensor.shape, {}};
  result.shape[0] = int(elements.size());
  for (const int element : elements) {
    result.values.insert(result.values.end(), tensor.slice(element),
                         tensor.slice(element) + tensor.values.size() / tensor.shape[0]);
  }
  return result;
}

}  // namespace

bool may_fold(bool float64, bool deterministic) { return !float64 && !deterministic; }

std::optional<FoldSite> find_fold_site(const Program& program) {
  for (int kernel = 0; kernel < int(program.kernels.size()); ++kernel) {
    const auto* convolution = std::get_if<Convolution>(&program.kernels[kernel]);
    if (!convolution || !convolution->embedding || !has_plain_paths(*convolution)) continue;
    const Step* reader = only_reader(program, 2 * convolution->op->output);
    const bool divides = reader && std::string_view(name_of(program.kernels[reader->kernel])) == "Normalise";
    if (divides) reader = only_reader(program, reader->output.value);
    if (!reader || !std::holds_alternative<Map>(program.kernels[reader->kernel])) continue;
    FoldSite site{kernel, reader->kernel, -1, nullptr, reader->inputs[0].value / 2, !divides};
    for (const Operator& op : program.model->operators) {
      const auto* linear = std::get_if<Linear>(&op);
      if (linear && 2 * linear->output == reader->output.value) site.linear = linear;
    }
    for (const Stage& stage : program.stages) {
      for (const Step& step : stage.backward) {
        if (!step.backward && step.output.value == 2 * site.value + 1) site.adjoint_map = step.kernel;
      }
    }
    return site;
  }
  return std::nullopt;
}

// The buffers exist for one tile only, and later layers need as much room.
void make_room_for_fold(Program& program) {
  const std::optional<FoldSite> site = find_fold_site(program);
  if (!site || !site->is_direct) return;
  const int widest = std::min(kMostSums, *std::max_element(program.widths.begin(), program.widths.end()));
  std::fill_n(&program.widths[2 * site->value], 2, std::max(widest, program.widths[2 * site->value]));
}

FoldedLayer::FoldedLayer(const Program& program, const FoldSite& site, FoldUse use, WeightMemory& memory)
    : program_(program),
      kernel_(std::get<Convolution>(program.kernels[site.convolution])),
      site_(site),
      use_(use),
      memory_(memory) {}

size_t FoldedLayer::bytes() const {
  if (!fold_) return 0;
  return fold_->spans.bytes() + fold_->knots.bytes() + fold_->rows.bytes() + fold_->weights[0].bytes() +
         fold_->weights[1].bytes();
}

void FoldedLayer::bind(int kernel, Operands<float>& operands) const {
  if (kernel == site_.map || kernel == site_.adjoint_map) operands.weights = fold_->weights[kernel != site_.map].data();
  if (kernel != site_.convolution) return;
  operands.table = {fold_->spans.data(), fold_->knots.data(), fold_->rows.data(), int(program_.model->elements.size()),
                    int(fold_->knots.size())};
}

int FoldedLayer::width_for(int elements, int rank) const {
  return std::max(rounded_up(elements * rank, program_.panel), site_.is_direct ? 0 : kernel_.groups[0].channels);
}

// By an atom's multiplications, forward and backward.
bool FoldedLayer::pays(int elements, int rank) const {
  const int paths = kernel_.edge_degree + 1, harmonics = paths * paths, channels = kernel_.groups[0].channels;
  const int width = width_for(elements, rank);
  if (elements > kMostFoldedElements || rank > kMostRank) return false;
  if (width * harmonics > std::min(kMostSums, program_.widths[2 * site_.value])) return false;
  const double edges = kDensity * 4 / 3 * M_PI * std::pow(program_.model->cutoff, 3);
  double for_each_channel = 0;
  for (const Linear::Term& term : site_.linear->terms) {
    if (term.input == site_.value)
      for_each_channel += 2 * (2 * term.source + 1) * term.weight.shape[2] / use_.map_speed;
  }
  const double blend = 3 * kSplineOrder, products = 3 * harmonics;
  return width * for_each_channel + edges * rank * (blend + products) <
         channels * for_each_channel + edges * channels * (paths * (blend + 4) + products);
}

bool FoldedLayer::prepare(const std::vector<int>& elements, const std::vector<int>& slot_of_element, int atoms,
                          ThreadPool& pool, const Interrupt& interrupt) {
  // Elements come and go in a batch or a domain. Their parts of the sums are then zero.
  const auto is_folded = [&](int element) {
    return std::count(fold_->elements.begin(), fold_->elements.end(), element);
  };
  if (fold_ && std::all_of(elements.begin(), elements.end(), is_folded)) return true;
  const int count = int(elements.size());
  if (!pays(count, kBasisStep) || (folds_ >= kFreeFolds && atoms / count / count < use_.atoms_per_pair)) return false;
  if (!fit_) fit_.emplace(RadialFunctions(*program_.model, kernel_));
  // One pair's rank is a good guide to the others'.
  if (!pays(count, fit_bases({elements[0]}, pool, interrupt))) return false;
  const int rank = fit_bases(elements, pool, interrupt);
  if (!pays(count, rank)) return false;

  fold_.reset();
  auto fold = std::make_unique<Fold>();
  fold->elements = elements;
  fold->sums = {kernel_.edge_degree, rank, width_for(count, rank), count, {}};
  for (int part = 0; part < count; ++part) fold->sums.species[part] = slot_of_element[elements[part]];
  write_table(*fold);
  fold_matrices(*fold, pool, interrupt);
  write_maps(*fold, pool, interrupt);
  fold_ = std::move(fold);
  ++folds_;
  return true;
}

// Returns the rank that holds them all.
int FoldedLayer::fit_bases(const std::vector<int>& elements, ThreadPool& pool, const Interrupt& interrupt) {
  std::set<RadialPair> pairs;
  for (const int receiver : elements) {
    for (const int sender : elements) pairs.insert(fit_->functions().pair_of(receiver, sender));
  }
  std::vector<RadialPair> added;
  std::copy_if(pairs.begin(), pairs.end(), std::back_inserter(added),
               [&](const RadialPair& pair) { return !bases_.count(pair); });
  std::vector<Basis> bases(added.size());
  run_fits(int(added.size()), pool, interrupt, [&](int i, const Poll& poll) {
    const LowRankFit::Profile profile = fit_->profile(added[i], poll);
    bases[i].piece = fit_->whole_range(profile);
    bases[i].spline = fit_->basis({bases[i].piece}, profile);
  });
  for (size_t i = 0; i < added.size(); ++i) bases_[added[i]] = std::move(bases[i]);
  int rank = 0;
  for (const RadialPair& pair : pairs) rank = std::max(rank, bases_.at(pair).piece.axes.shape[0]);
  return rounded_up(rank, kBasisStep);
}

auto FoldedLayer::basis_of(int receiver, int sender) const -> const Basis& {
  return bases_.at(fit_->functions().pair_of(receiver, sender));
}

void FoldedLayer::write_table(Fold& fold) const {
  const RadialSums& sums = fold.sums;
  const size_t elements = program_.model->elements.size();
  std::vector<SplineSpan> spans(elements * elements);
  std::vector<float> knots, rows;
  std::map<const Basis*, SplineSpan> written;
  for (int a = 0; a < sums.parts; ++a) {
    for (int b = 0; b < sums.parts; ++b) {
      const Basis& basis = basis_of(fold.elements[a], fold.elements[b]);
      const Tensor& own = basis.spline.rows;
      const auto [span, is_new] =
          written.emplace(&basis, SplineSpan{int(knots.size()), own.shape[0] / 2 - kSplineOrder});
      spans[sums.species[a] * elements + sums.species[b]] = span->second;
      if (!is_new) continue;
      knots.insert(knots.end(), basis.spline.knots.begin(), basis.spline.knots.end());
      rows.resize(2 * knots.size() * sums.rank);
      for (int row = 0; row < own.shape[0]; ++row) {
        std::copy_n(own.slice(row), own.shape[1], &rows[size_t(2 * span->second.first + row) * sums.rank]);
      }
    }
  }
  const auto write = [&](auto& array, const auto& values) {
    array = {memory_, values.size()};
    array.write(0, values.data(), values.size());
  };
  write(fold.spans, spans);
  write(fold.knots, knots);
  write(fold.rows, rows);
}

// Makes the map that reads the sums. Its tensors have an entry for each of the fold's elements, or one for all.
void FoldedLayer::fold_matrices(Fold& fold, ThreadPool& pool, const Interrupt& interrupt) const {
  const RadialSums& sums = fold.sums;
  std::vector<const Linear::Term*> terms;
  bool shared = true;
  for (const Linear::Term& term : site_.linear->terms) {
    if (term.input != site_.value) continue;
    terms.push_back(&term);
    shared &= term.weight.shape[0] == 1;
  }
  for (const int receiver : fold.elements) {
    for (const int sender : fold.elements) shared &= &basis_of(receiver, sender) == &basis_of(fold.elements[0], sender);
  }
  const int receivers = shared ? 1 : sums.parts;
  fold.linear = {site_.linear->output, {}, {}};
  for (const Linear::Term* term : terms) {
    const size_t size = size_t(receivers) * sums.width * term->weight.shape[2];
    require_host_memory(size * sizeof(double));
    fold.linear.terms.push_back({term->input,
                                 term->source,
                                 term->target,
                                 {{receivers, sums.width, term->weight.shape[2]}, std::vector<double>(size)}});
  }
  for (const Linear::Bias& bias : site_.linear->biases) {
    fold.linear.biases.push_back({bias.target, selected(bias.weight, fold.elements)});
  }

  std::vector<double> couplings;
  for (const Convolution::Group& group : kernel_.groups) {
    for (const Convolution::Path& path : group.paths) couplings.push_back(path.couplings[0].factor);
  }
  pool.run(receivers * sums.parts, interrupt, [&](int pair, int) {
    const int a = pair / sums.parts, b = pair % sums.parts;
    const Tensor matrix = fit_->matrix(basis_of(fold.elements[a], fold.elements[b]).piece);
    for (size_t t = 0; t < terms.size(); ++t) {
      const int path = terms[t]->source, channels = terms[t]->weight.shape[1], outputs = terms[t]->weight.shape[2];
      std::vector<double> features(channels);
      for (const Linear::Bias& bias : kernel_.embedding->biases) {
        if (bias.target != kernel_.op->paths[path].source) continue;
        for (int c = 0; c < channels; ++c) features[c] += couplings[path] * bias.weight.slice(fold.elements[b])[c];
      }
      Tensor messages{{matrix.shape[0], channels}, {}};
      for (int k = 0; k < matrix.shape[0]; ++k) {
        for (int c = 0, column = path * kernel_.groups[0].channels; c < channels; ++c, ++column) {
          messages.values.push_back(matrix.slice(k)[column] * fit_->scales()[column] * features[c]);
        }
      }
      const double* map = terms[t]->weight.slice(fold.elements[a]);
      const Tensor folded = product(messages, {{channels, outputs}, {map, map + size_t(channels) * outputs}});
      std::copy(folded.values.begin(), folded.values.end(),
                &fold.linear.terms[t].weight.values[(size_t(a) * sums.width + b * sums.rank) * outputs]);
    }
  });
}

void FoldedLayer::write_maps(Fold& fold, ThreadPool& pool, const Interrupt& interrupt) const {
  const RadialSums& sums = fold.sums;
  Layouts layouts;
  for (const Blocks& blocks : program_.model->values) layouts.push_back(padded(blocks, program_.panel));
  for (Block& block : layouts[site_.value]) block.channels = sums.width;
  std::vector<int> parts(sums.parts);
  std::iota(parts.begin(), parts.end(), 0);
  const int slots = 1 + *std::max_element(sums.species, sums.species + sums.parts);

  fold.program = program_;
  for (const bool adjoint : {false, true}) {
    if (adjoint && site_.adjoint_map < 0) break;
    Kernel& kernel = fold.program.kernels[adjoint ? site_.adjoint_map : site_.map];
    const Map unfolded = std::get<Map>(kernel);
    const bool with_biases = std::any_of(unfolded.targets.begin(), unfolded.targets.end(),
                                         [](const Map::Target& target) { return !target.biases.empty(); });
    kernel = adjoint ? describe_adjoint_map(fold.linear, site_.value, layouts)
                     : describe_map(fold.linear, site_.value, with_biases, layouts);
    if (unfolded.tiled) consider_tiles(std::get<Map>(kernel));
    const WeightLayout layout = weight_layout(fold.program, kernel);
    std::vector<std::vector<float>> blocks(1 + sums.parts);
    pool.run(int(blocks.size()), interrupt, [&](int i, int) {
      blocks[i].resize(i == 0 ? layout.shared : layout.per_element);
      if (i == 0) pack_shared(fold.program, kernel, blocks[i].data());
      if (i > 0) pack_element(fold.program, kernel, parts, i - 1, blocks[i].data());
    });
    WeightArray<float>& weights = fold.weights[adjoint] = {memory_, layout.shared + slots * layout.per_element};
    for (size_t i = 0; i < blocks.size(); ++i) {
      const size_t place = i == 0 ? 0 : layout.shared + sums.species[i - 1] * layout.per_element;
      weights.write(place, blocks[i].data(), blocks[i].size());
    }
  }
  // The maps read only their shapes from here on.
  for (Linear::Term& term : fold.linear.terms) free_arrays(term.weight.values);
}

}  // namespace freshet
