#include "backends/gpu/runtime/launcher.hpp"

#include <algorithm>

namespace freshet::cuda {
namespace {

// The longest come first, which evens out the kernel's end and leaves those with no sources last.
std::vector<MapJob> cut_into_jobs(const Map& map, std::vector<MapSource>& sources) {
  const auto locate = [&](const Map::Weight& weight, size_t skipped) {
    return MapWeights{Offset(map.locate(weight, 0) + skipped), Offset(weight.per_species ? map.species_size : 0)};
  };
  std::vector<MapJob> jobs;
  for (const Map::Target& target : map.targets) {
    for (int m = 0; m < target.components; ++m) {
      for (int column = 0; column < target.channels; column += kMapColumns) {
        jobs.push_back({target.offset + m * target.channels + column, std::min(kMapColumns, target.channels - column),
                        int(sources.size()), int(target.sources.size() + target.biases.size())});
        for (const Map::Weight& bias : target.biases) sources.push_back({0, 0, locate(bias, column)});
        for (const Map::Source& source : target.sources) {
          sources.push_back({source.offset + m * source.channels, source.channels,
                             locate(source.matrix, size_t(column) * source.channels)});
        }
      }
    }
  }
  const auto length = [&](const MapJob& job) {
    int sum = job.sources;
    for (int s = 0; s < job.sources; ++s) sum += sources[job.first_source + s].channels;
    return sum;
  };
  std::stable_sort(jobs.begin(), jobs.end(), [&](const MapJob& a, const MapJob& b) { return length(a) > length(b); });
  return jobs;
}

}  // namespace

Launcher::Launcher(const Program& program, const Variant& variant, const Module& module, const Stream& stream) {
  std::vector<MapJob> jobs;
  std::vector<MapSource> sources;
  for (const Kernel& kernel : program.kernels) {
    if (const auto* map = std::get_if<Map>(&kernel)) {
      const std::vector<MapJob> own = cut_into_jobs(*map, sources);
      const size_t with_sources =
          std::count_if(own.begin(), own.end(), [](const MapJob& job) { return job.sources > 0; });
      entries_.push_back(
          {true, {module["linear_map"], nullptr}, {own.size(), with_sources}, jobs.size(), map->on_edges});
      jobs.insert(jobs.end(), own.begin(), own.end());
    } else {
      const auto function = [&](bool backward) {
        return module[function_name(program, int(entries_.size()), backward).c_str()];
      };
      const auto count = [&](bool backward) { return size_t(slices(kernel, backward, variant)); };
      entries_.push_back({false, {function(false), function(true)}, {count(false), count(true)}, 0});
    }
  }
  stream.assign(jobs_, jobs);
  stream.assign(sources_, sources);
}

}  // namespace freshet::cuda
