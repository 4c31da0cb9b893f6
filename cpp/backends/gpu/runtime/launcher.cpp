#include "backends/gpu/runtime/launcher.hpp"

#include <algorithm>
#include <numeric>

#include "plan/weight_tiles.hpp"

namespace freshet::cuda {
namespace {

MapWeights locate(const Map& map, const Map::Weight& weight, size_t skipped) {
  return {Offset(map.locate(weight, 0) + skipped), Offset(weight.per_species ? map.species_size : 0)};
}

// Matrices of each species need rows of one species.
bool goes_by_runs(const Map& map) { return !map.on_edges && (!map.tiled || map.species_size > 0); }

// A target's biases, and then its matrices from one column on: whole, or slice by slice if the map is tiled.
void add_sources(const Map& map, const Map::Target& target, int column, std::vector<MapSource>& sources) {
  for (const Map::Weight& bias : target.biases) sources.push_back({0, 0, 0, locate(map, bias, column)});
  for (const Map::Source& source : target.sources) {
    const int depth = map.tiled ? kWeightTileSide : source.channels;
    for (int first = 0; first < source.channels; first += depth) {
      const size_t tile = first / depth * weight_tiles(target.channels) + column / kWeightTileSide;
      sources.push_back({source.offset + first, source.channels, std::min(depth, source.channels - first),
                         locate(map, source.matrix, map.tiled ? tile * kWeightTileSize : size_t(column) * depth)});
    }
  }
}

int slices_of(const Map::Target& target) {
  int slices = 0;
  for (const Map::Source& source : target.sources) slices += int(weight_tiles(source.channels));
  return slices;
}

// The longest come first, which evens out the kernel's end and leaves those with no sources last.
std::vector<MapJob> cut_into_jobs(const Map& map, MapShape shape, std::vector<MapSource>& sources) {
  std::vector<MapJob> jobs;
  for (const Map::Target& target : map.targets) {
    const int parts =
        goes_by_runs(map) ? int(blocks_for(target.components * kMapRows, shape.rows())) : target.components;
    const int columns = shape.is_spread() ? kSpreadWarps / spread_ways(slices_of(target)) * kWarp : shape.columns();
    for (int column = 0; column < target.channels; column += columns) {
      const int first = int(sources.size());
      add_sources(map, target, column, sources);
      for (int part = 0; part < parts; ++part) {
        jobs.push_back({target.offset + column, std::min(columns, target.channels - column), target.channels,
                        target.components, part, first, int(sources.size()) - first, int(target.biases.size()),
                        column});
      }
    }
  }
  const auto length = [&](const MapJob& job) {
    const auto first = sources.begin() + job.first_source;
    return std::accumulate(first, first + job.sources, job.sources,
                           [](int sum, const MapSource& source) { return sum + source.depth; });
  };
  std::stable_sort(jobs.begin(), jobs.end(), [&](const MapJob& a, const MapJob& b) { return length(a) > length(b); });
  return jobs;
}

// Larger blocks read less, if the map has the columns and the rows to fill them.
bool suits(const Map& map, MapShape shape) {
  size_t tiles = 0, slots = 0, jobs = 0, slices = 0;
  for (const Map::Target& target : map.targets) {
    const size_t across = weight_tiles(target.channels), blocks = blocks_for(across, shape.tiles);
    jobs += target.components * blocks;
    for (const Map::Source& source : target.sources) {
      const size_t rows = size_t(target.components) * weight_tiles(source.channels);
      tiles += rows * across;
      slots += rows * blocks * shape.tiles;
      slices += rows * blocks;
    }
  }
  // A multiprocessor holds only one block of several groups, so nothing hides its start and end.
  constexpr size_t kFewestSlices = 4;
  return 4 * tiles >= 3 * slots && (shape.groups == 1 || (!goes_by_runs(map) && slices >= kFewestSlices * jobs));
}

// A spread map reads all weights for every 16 rows. That pays until its waves of blocks take as long as a tiled map's
// slowest block. Times are in units of one slice of that block.
size_t most_spread_rows(const Map& map, size_t resident_blocks) {
  constexpr size_t kTiledStart = 3, kSpreadStart = 3, kSpreadRound = 3;
  size_t slowest = 0, time = 1;
  for (const Map::Target& target : map.targets) {
    const size_t slices = slices_of(target), ways = spread_ways(int(slices));
    const size_t blocks = target.components * blocks_for(target.channels * ways, kSpreadWarps * kWarp);
    slowest = std::max(slowest, kTiledStart + slices);
    time += blocks * (kSpreadStart + kSpreadRound * blocks_for(slices, ways));
  }
  return kFragmentRows * std::max<size_t>(1, resident_blocks * slowest / time);
}

}  // namespace

Launcher::Launcher(const Program& program, const Variant& variant, const DeviceInfo& device, const Module& module,
                   const Stream& stream)
    : multiprocessors_(device.multiprocessors),
      can_launch_early_(can_launch_early(device)),
      copy_words_(module["copy_words"]),
      wide_(program, device, module, stream) {
  std::vector<MapJob> jobs;
  std::vector<MapSource> sources;
  for (const Kernel& kernel : program.kernels) {
    const int index = int(entries_.size());
    Entry& entry = entries_.emplace_back();
    if (std::holds_alternative<Convolution>(kernel)) continue;
    entry.launches_early = can_launch_early(device) && waits_for_previous_kernel(kernel);
    entry.map = std::get_if<Map>(&kernel);
    if (!entry.map) {
      for (const bool backward : {false, true}) {
        const std::string name = function_name(program, index, backward);
        const unsigned bytes = entry.persistent_bytes[backward] = persistent_bytes(kernel, backward);
        entry.functions[backward] = bytes > 0 ? module.function(name.c_str(), bytes) : module[name.c_str()];
        entry.slices[backward] = slices(kernel, backward);
        entry.by_edges[backward] = goes_by_edges(kernel, backward);
      }
      continue;
    }
    if (entry.map->wide) continue;
    const auto make_launch = [&](Handle function, MapShape shape) {
      const std::vector<MapJob> own = cut_into_jobs(*entry.map, shape, sources);
      int stages = 0;
      size_t with_sources = 0;
      for (const MapJob& job : own) {
        with_sources += job.sources > 0;
        if (entry.map->tiled) stages = std::clamp(job.sources - job.biases, stages, kMapStages);
      }
      jobs.insert(jobs.end(), own.begin(), own.end());
      return MapLaunch{
          function, shape, shape.shared_bytes(stages), jobs.size() - own.size(), {own.size(), with_sources}};
    };
    if (!entry.map->tiled) {
      entry.launches.push_back(make_launch(module["linear_map"], {1, 1, 1}));
      continue;
    }
    for (const MapShape shape : map_shapes(variant)) {
      const Handle function = module.function(function_name(shape).c_str(), shape.shared_bytes(kMapStages));
      if (!shape.is_spread()) {
        if (suits(*entry.map, shape)) entry.launches.push_back(make_launch(function, shape));
      } else if (!entry.map->on_edges) {
        entry.spread = make_launch(function, shape);
        entry.most_spread_rows = most_spread_rows(*entry.map, multiprocessors_ * shape.resident);
      }
    }
  }
  stream.assign(jobs_, jobs);
  stream.assign(sources_, sources);
}

// The largest blocks that still fill the GPU. A small system waits for its slowest block, so it gets the smallest.
const Launcher::MapLaunch& Launcher::choose(const Entry& entry, size_t rows) const {
  if (entry.spread && rows <= entry.most_spread_rows) return *entry.spread;
  const auto fills = [&](const MapLaunch& launch) {
    return rows * launch.jobs[1] >= multiprocessors_ * launch.shape.resident * launch.shape.rows();
  };
  return *std::find_if(entry.launches.rbegin(), entry.launches.rend() - 1, fills);
}

bool Launcher::copy_by_kernel(const Stream& stream, void* to, const void* from, size_t bytes) const {
  constexpr size_t kMostBytes = size_t(1) << 20;
  if (bytes == 0 || bytes > kMostBytes || bytes % sizeof(Word) != 0) return false;
  const size_t words = bytes / sizeof(Word);
  start(stream, copy_words_, {blocks_for(words, kCopyThreads)}, kCopyThreads, to, from, int(words));
  return true;
}

template <class T>
void Launcher::launch(const Stream& stream, const Step& step, const Operands<T>& operands, const Run* runs,
                      int run_count) const {
  const Entry& entry = entries_[step.kernel];
  const auto begin = [&](Handle function, Extent blocks, int threads, auto... tables) {
    if (entry.launches_early) {
      stream.launch_early(function, blocks, threads, operands, tables...);
    } else {
      stream.launch(function, blocks, threads, operands, tables...);
    }
  };
  if (const unsigned bytes = entry.persistent_bytes[step.backward])
    return begin(entry.functions[step.backward], {multiprocessors_, 1, bytes}, kHopperThreads);
  if (!entry.map) {
    const size_t warps = entry.by_edges[step.backward] ? operands.edge_rows.capacity : operands.count;
    return begin(entry.functions[step.backward], {blocks_for(warps, kBlockWarps), entry.slices[step.backward]},
                 kBlockThreads);
  }
  const Map& map = *entry.map;
  if (map.wide) return wide_.launch(stream, step.kernel, operands);
  const size_t rows = map.on_edges ? operands.edge_rows.capacity : operands.count;
  const MapLaunch& launch = choose(entry, rows);
  const size_t jobs = launch.jobs[step.output.accumulate];
  const size_t ranges = goes_by_runs(map) ? run_count : blocks_for(rows, launch.shape.rows());
  const MapTables tables{goes_by_runs(map) ? runs : nullptr, jobs_.data() + launch.first_job, sources_.data(),
                         int(jobs), map.on_edges};
  begin(launch.function, map.tiled ? Extent{ranges * jobs, 1, launch.shared_bytes} : Extent{ranges, jobs},
        launch.shape.threads(), tables);
}

template void Launcher::launch(const Stream&, const Step&, const Operands<float>&, const Run*, int) const;
template void Launcher::launch(const Stream&, const Step&, const Operands<double>&, const Run*, int) const;

}  // namespace freshet::cuda
