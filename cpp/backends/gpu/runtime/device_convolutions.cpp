#include "backends/gpu/runtime/device_convolutions.hpp"

#include <algorithm>

namespace freshet::cuda {
namespace {

// Up to this size, or with room to spare, the tiles of all convolutions are made by one launch and serve both sweeps.
constexpr size_t kKeptTileBytes = size_t(128) << 20;
constexpr size_t kIndicesPerTile = 2 * kTileEdges;
// A block takes several receivers only if that leaves so many blocks for each multiprocessor.
constexpr size_t kBlocksToFill = 12;
// All jobs go through about so many receivers before the next ones, whose tiles would drive these out of the cache.
constexpr int kSlabAtoms = 8192;
// With fewer atoms for each multiprocessor, the time goes into waiting for a receiver's edges, which splines take one
// by one and tiles eight at a time.
constexpr int kFewAtoms = 4;
// Maps have tensor cores or run near the peak, and folding takes the host as long as a call on very many atoms.
constexpr FoldUse kFoldWithTensorCores{4, 30'000}, kPlainFold{1.5, 10'000};
// Of direct networks, in multiply-adds a second on one multiprocessor.
constexpr double kDirectSpeedWithTensorCores = 1e11, kPlainDirectSpeed = 3e10;

}  // namespace

template <class T>
DeviceConvolutions<T>::DeviceConvolutions(const Program& program, const Variant& variant, const DeviceInfo& device,
                                          Compiler compiler)
    : program_(program),
      variant_(variant),
      multiprocessors_(device.multiprocessors),
      launches_early_(can_launch_early(device)),
      compiler_(std::move(compiler)) {
  for (int kernel = 0; kernel < int(program.kernels.size()); ++kernel) {
    const auto* convolution = std::get_if<Convolution>(&program.kernels[kernel]);
    if (!convolution) continue;
    Entry& entry = entries_[kernel] = {convolution, {}};
    if (may_tile_edges(variant)) entry.jobs.emplace(*convolution);
  }
  for (const Step& step : program.stages.back().backward) {
    if (entries_.count(step.kernel)) entries_[step.kernel].turns_round = true;
  }
}

template <class T>
Shortcuts DeviceConvolutions<T>::shortcuts() const {
  Shortcuts shortcuts;
  if (!variant_.deterministic) {
    const double speed = variant_.tensor_cores ? kDirectSpeedWithTensorCores : kPlainDirectSpeed;
    shortcuts.direct = {speed * multiprocessors_, variant_.tensor_cores};
  }
  if (may_fold(variant_.float64, variant_.deterministic)) {
    shortcuts.fold = variant_.tensor_cores ? kFoldWithTensorCores : kPlainFold;
  }
  for (const auto& [kernel, entry] : entries_) {
    if (entry.jobs) shortcuts.low_rank[kernel] = entry.jobs->use(spline_cost(*entry.kernel, variant_));
  }
  shortcuts.few_atoms = kFewAtoms * int(multiprocessors_);
  return shortcuts;
}

template <class T>
auto DeviceConvolutions<T>::layout_for(const Weights<T>& weights, Load load) const -> Layout {
  Layout layout;
  layout.atoms = blocks_for(load.atoms, kBlockWarps) * kBlockWarps;
  for (const auto& [kernel, entry] : entries_) {
    if (weights.plan_of(kernel) != ConvolutionPlan::low_rank) continue;
    ++layout.convolutions;
    // Each piece may end with a tile of one edge.
    const int pieces = std::min(load.edges, weights.low_rank(kernel).most_pieces());
    layout.per_atom = std::max(layout.per_atom, pieces + (load.edges - pieces) / kTileEdges);
  }
  const size_t kept_bytes = layout.convolutions * layout.tiles() * sizeof(BasisTile);
  layout.kept = load.is_whole_system && (load.has_room || kept_bytes <= kKeptTileBytes);
  return layout;
}

template <class T>
size_t DeviceConvolutions<T>::bytes_for(const Weights<T>& weights, Load load) const {
  const Layout layout = layout_for(weights, load);
  return with_headroom(layout.tiles()) * sizeof(BasisTile) +
         with_headroom(layout.tiles() * kIndicesPerTile) * sizeof(int) +
         with_headroom(layout.regions() * layout.atoms) * sizeof(Span) +
         with_headroom(layout.convolutions) * sizeof(BasisTiles);
}

template <class T>
size_t DeviceConvolutions<T>::memory() const {
  return arrays_.tiles.bytes() + arrays_.indices.bytes() + arrays_.spans.bytes() + arrays_.arguments.bytes();
}

template <class T>
void DeviceConvolutions<T>::compile(const Weights<T>& weights) {
  std::vector<std::string> sources;
  std::vector<std::pair<Handle*, const char*>> wanted;
  for (auto& [kernel, entry] : entries_) {
    entry.plan = weights.plan_of(kernel);
    const bool is_folded = entry.plan == ConvolutionPlan::folded, is_tiled = entry.plan == ConvolutionPlan::low_rank;
    if (is_folded) sums_ = weights.folded()->sums();
    entry.functions = &entry.compiled[{entry.plan, is_folded ? sums_.rank : 0}];
    for (const bool backward : {true, false}) {
      if ((*entry.functions)[backward] || (backward && program_.energy < 0)) continue;
      sources.push_back(is_folded  ? folded_source(sums_, backward)
                        : is_tiled ? entry.jobs->source(backward)
                                   : spline_source(*entry.kernel, variant_, backward));
      wanted.emplace_back(&(*entry.functions)[backward], "convolve");
    }
    if (is_tiled && !make_edge_tiles_) {
      sources.push_back(edge_tiles_source());
      wanted.emplace_back(&make_edge_tiles_, "make_edge_tiles");
    }
  }
  // Direct networks are the next to need their kernels.
  const std::vector<std::string> binaries = compiler_.compile(sources, [&] {
    return weights.direct() ? std::vector{direct_network_source(variant_)} : std::vector<std::string>{};
  });
  for (size_t i = 0; i < sources.size(); ++i) {
    *wanted[i].first = modules_.try_emplace(sources[i], binaries[i]).first->second[wanted[i].second];
  }
}

template <class T>
void DeviceConvolutions<T>::allocate(const Stream& stream, const Weights<T>& weights, Load load) {
  compile(weights);
  layout_ = layout_for(weights, load);
  arrays_.tiles.grow(layout_.tiles());
  arrays_.indices.grow(layout_.tiles() * kIndicesPerTile);
  arrays_.spans.grow(layout_.regions() * layout_.atoms);
  tiles_.clear();
  for (auto& [kernel, entry] : entries_) {
    if (entry.plan != ConvolutionPlan::low_rank) continue;
    entry.tiles = int(tiles_.size());
    const size_t region = layout_.kept ? entry.tiles : 0, tiles = layout_.atoms * layout_.per_atom;
    tiles_.push_back({weights.low_rank(kernel).view(), entry.kernel->embedding != nullptr, layout_.per_atom,
                      arrays_.tiles.data() + region * tiles, arrays_.spans.data() + region * layout_.atoms,
                      arrays_.indices.data() + region * tiles * kIndicesPerTile});
  }
  stream.assign(arrays_.arguments, tiles_);
}

template <class T>
template <class... Arguments>
void DeviceConvolutions<T>::start(const Stream& stream, Handle function, Extent blocks, int threads,
                                  Arguments... arguments) const {
  if (launches_early_) return stream.launch_early(function, blocks, threads, arguments...);
  stream.launch(function, blocks, threads, arguments...);
}

template <class T>
void DeviceConvolutions<T>::make_tiles(const Stream& stream, const Operands<T>& operands, int first, int count,
                                       bool with_slopes) const {
  start(stream, make_edge_tiles_, {blocks_for(operands.count, kBlockWarps), size_t(count)}, kBlockThreads, operands,
        arrays_.arguments.data() + first, with_slopes);
}

template <class T>
void DeviceConvolutions<T>::prepare_edges(const Stream& stream, const Operands<T>& operands) {
  has_slopes_ = nullptr;
  if (layout_.kept && layout_.convolutions > 0) make_tiles(stream, operands, 0, layout_.convolutions, true);
}

template <class T>
void DeviceConvolutions<T>::launch(const Stream& stream, const Step& step, const Operands<T>& operands) {
  const Entry& entry = entries_.at(step.kernel);
  const Handle function = (*entry.functions)[step.backward];
  const size_t atoms = operands.count, by_warp = blocks_for(atoms, kBlockWarps);
  if (entry.plan == ConvolutionPlan::splines) {
    const size_t slices = spline_slices(*entry.kernel, variant_, step.backward);
    stream.launch(function, {by_warp, slices}, kBlockThreads, operands);
  } else if (entry.plan == ConvolutionPlan::low_rank) {
    if (!layout_.kept && has_slopes_ != &entry) {
      const bool with_slopes = step.backward || entry.turns_round;
      make_tiles(stream, operands, entry.tiles, 1, with_slopes);
      has_slopes_ = with_slopes ? &entry : nullptr;
    }
    const size_t jobs = entry.jobs->count();
    int run = kBlockWarps;
    while (run > 1 && atoms * jobs < run * kBlocksToFill * multiprocessors_) run /= 2;
    const size_t slabs = blocks_for(atoms, kSlabAtoms);
    start(stream, function, {blocks_for(atoms, run * slabs), jobs * slabs}, kBlockThreads, operands,
          tiles_[entry.tiles], run);
  } else if (step.backward) {
    const int harmonics = (sums_.degree + 1) * (sums_.degree + 1);
    const auto shared_bytes = unsigned(sums_.parts * (harmonics * sums_.rank + 4) * sizeof(float));
    start(stream, function, {atoms, 1, shared_bytes}, 3 * kWarp, operands, sums_);
  } else {
    start(stream, function, {by_warp, size_t(sums_.parts)}, kBlockThreads, operands, sums_);
  }
}

template class DeviceConvolutions<float>;
template class DeviceConvolutions<double>;

}  // namespace freshet::cuda
