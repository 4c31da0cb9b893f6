#pragma once

#include "backends/gpu/codegen/emitter.hpp"
#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/device.hpp"

namespace freshet::cuda {

// Starts the steps of a program, other than its convolutions.
class Launcher {
 public:
  Launcher(const Program& program, const Variant& variant, const DeviceInfo& device, const Module& module,
           const Stream& stream);

  // `runs` is on the device, and covers the operands' tile.
  template <class T>
  void launch(const Stream& stream, const Step& step, const Operands<T>& operands, const Run* runs,
              int run_count) const;

 private:
  // One way to run a map.
  struct MapLaunch {
    Handle function;
    MapShape shape;
    unsigned shared_bytes;
    size_t first_job;
    size_t jobs[2];  // all of them, and those that have sources
  };
  struct Entry {
    const Map* map;
    std::vector<MapLaunch> launches;  // of a map, from the smallest blocks to the largest
    Handle functions[2];              // of any other kernel: forward and backward
    size_t slices[2];
    bool launches_early;
  };

  const MapLaunch& choose(const Entry& entry, size_t rows) const;

  size_t multiprocessors_;
  std::vector<Entry> entries_;
  DeviceArray<MapJob> jobs_;
  DeviceArray<MapSource> sources_;
};

}  // namespace freshet::cuda
