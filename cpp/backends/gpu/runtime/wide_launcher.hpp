#pragma once

#include <algorithm>
#include <map>

#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/device.hpp"
#include "plan/wide_maps.hpp"

namespace freshet::cuda {

// Starts a program's wide maps, all on one stream. See kernels/wide_map.hpp.
class WideLauncher {
 public:
  WideLauncher(const Program& program, const DeviceInfo& device, const Module& module, const Stream& stream)
      : multiprocessors_(device.multiprocessors) {
    std::vector<WideJob> jobs;
    std::vector<int> channels;
    for (int kernel = 0; kernel < int(program.kernels.size()); ++kernel) {
      const auto* map = std::get_if<Map>(&program.kernels[kernel]);
      if (!map || !map->wide) continue;
      const size_t first = jobs.size();
      for (const WideColumnBlock& block : column_blocks(*map)) {
        jobs.push_back({block.target->offset + block.column, int(block.weights), int(channels.size()), block.slices});
        for (const Map::Source& source : block.target->sources) {
          for (int c = 0; c < source.channels; c += kWideDepth) channels.push_back(source.offset + c);
        }
      }
      // That also brings together the jobs that read the same inputs.
      std::stable_sort(jobs.begin() + first, jobs.end(),
                       [](const WideJob& a, const WideJob& b) { return a.slices > b.slices; });
      maps_[kernel] = {first, int(jobs.size() - first), map->input_scales};
    }
    if (maps_.empty()) return;
    function_ = module.function("wide_map", kWideMapBytes);
    stream.assign(jobs_, jobs);
    stream.assign(channels_, channels);
    stream.assign(drawn_, std::vector<unsigned>(1));
  }

  template <class T>
  void launch(const Stream& stream, int kernel, const Operands<T>& operands) const {
    const Entry& map = maps_.at(kernel);
    const WideTables tables{jobs_.data() + map.first_job, channels_.data(), drawn_.data(), map.jobs, map.scales};
    stream.launch_early(function_, {multiprocessors_, 1, kWideMapBytes}, kHopperThreads, operands, tables,
                        describe(operands.inputs[0].data, operands.inputs[0].stride, operands.edge_rows.capacity));
  }

 private:
  struct Entry {
    size_t first_job;
    int jobs, scales;
  };

  // A box is 128 bytes of kWideRows rows, and arrives swizzled.
  static TensorMap describe(void* data, size_t stride, size_t rows) {
    TensorMap map;
    check(driver().describe_matrix(&map, data, {stride, rows}, {kWarp, kWideRows}), "describing a matrix");
    return map;
  }

  size_t multiprocessors_;
  Handle function_ = nullptr;
  std::map<int, Entry> maps_;  // by kernel
  DeviceArray<WideJob> jobs_;
  DeviceArray<int> channels_;
  DeviceArray<unsigned> drawn_;
};

}  // namespace freshet::cuda
