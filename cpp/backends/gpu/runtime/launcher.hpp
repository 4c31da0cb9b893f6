#pragma once

#include "backends/gpu/codegen/emitter.hpp"
#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/device.hpp"

namespace freshet::cuda {

// Starts the steps of a program.
class Launcher {
 public:
  Launcher(const Program& program, const Variant& variant, const Module& module, const Stream& stream);

  // `runs` is on the device, and covers the operands' tile.
  template <class T>
  void launch(const Stream& stream, const Step& step, const Operands<T>& operands, const Run* runs,
              int run_count) const {
    const Entry& entry = entries_[step.kernel];
    if (!entry.is_map) {
      stream.launch(entry.functions[step.backward],
                    {blocks_for(operands.count, kBlockWarps), entry.slices[step.backward]}, kBlockThreads, operands);
      return;
    }
    const size_t jobs = entry.slices[step.output.accumulate];
    const size_t blocks = entry.on_edges ? blocks_for(operands.edge_rows.capacity, kMapRows) : run_count;
    stream.launch(entry.functions[0], {blocks, jobs}, kBlockThreads, operands, entry.on_edges ? nullptr : runs,
                  jobs_.data() + entry.first_job, sources_.data());
  }

 private:
  struct Entry {
    bool is_map;
    Handle functions[2];
    size_t slices[2];  // forward and backward; for a map, its jobs and those of them that have sources
    size_t first_job;
    bool on_edges = false;
  };
  std::vector<Entry> entries_;
  DeviceArray<MapJob> jobs_;
  DeviceArray<MapSource> sources_;
};

}  // namespace freshet::cuda
