#pragma once

#include "cuda/device.hpp"
#include "cuda/kernels/arguments.hpp"
#include "plan/program.hpp"

namespace freshet::cuda {

// Starts the steps of a program.
class Launcher {
 public:
  Launcher(const Program& program, bool float64, const Module& module, const Stream& stream);

  // `runs` is on the device, and covers the operands' tile.
  template <class T>
  void launch(const Stream& stream, const Step& step, const Operands<T>& operands, const Run* runs,
              int run_count) const {
    const Entry& entry = entries_[step.kernel];
    if (!entry.is_map) {
      stream.launch(entry.functions[step.backward], {blocks_for(operands.count, kBlockWarps), entry.slices},
                    kBlockThreads, operands);
      return;
    }
    const size_t jobs = step.accumulate ? entry.jobs_with_sources : entry.slices;
    stream.launch(entry.functions[0], {size_t(run_count), jobs}, kBlockThreads, operands, runs,
                  jobs_.data() + entry.first_job, sources_.data());
  }

 private:
  struct Entry {
    bool is_map;
    Handle functions[2];
    size_t slices, first_job, jobs_with_sources;
  };
  std::vector<Entry> entries_;
  DeviceArray<MapJob> jobs_;
  DeviceArray<MapSource> sources_;
};

}  // namespace freshet::cuda
