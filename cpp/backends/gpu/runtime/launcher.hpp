#pragma once

#include <optional>

#include "backends/gpu/codegen/emitter.hpp"
#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/device.hpp"
#include "backends/gpu/runtime/wide_launcher.hpp"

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

  // For a kernel that begins with follow_previous_kernel().
  template <class... Arguments>
  void start(const Stream& stream, Handle function, Extent blocks, int threads, Arguments... arguments) const {
    if (can_launch_early_) return stream.launch_early(function, blocks, threads, arguments...);
    stream.launch(function, blocks, threads, arguments...);
  }

  // As the stream's own, but a kernel does the small ones. See kernels/transfers.hpp.
  template <class T>
  void clear(const Stream& stream, T* device, size_t count) const {
    if (!copy_by_kernel(stream, device, nullptr, count * sizeof(T))) stream.clear(device, count);
  }
  template <class T>
  void upload(const Stream& stream, T* device, const PinnedArray<T>& host, size_t count) const {
    if (!copy_by_kernel(stream, device, host.data(), count * sizeof(T))) stream.upload_pinned(device, host, 0, count);
  }
  template <class T>
  void download(const Stream& stream, const PinnedArray<T>& host, const T* device, size_t count) const {
    if (!copy_by_kernel(stream, host.data(), device, count * sizeof(T))) stream.download(host.data(), device, count);
  }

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
    std::optional<MapLaunch> spread;  // in their place, for up to `most_spread_rows`
    size_t most_spread_rows;
    Handle functions[2];  // of any other kernel: forward and backward
    size_t slices[2];
    bool by_edges[2];
    bool launches_early;
    unsigned persistent_bytes[2];
  };

  const MapLaunch& choose(const Entry& entry, size_t rows) const;

  bool copy_by_kernel(const Stream& stream, void* to, const void* from, size_t bytes) const;

  size_t multiprocessors_;
  bool can_launch_early_;
  Handle copy_words_;
  WideLauncher wide_;
  std::vector<Entry> entries_;
  DeviceArray<MapJob> jobs_;
  DeviceArray<MapSource> sources_;
};

}  // namespace freshet::cuda
