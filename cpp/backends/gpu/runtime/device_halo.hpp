#pragma once

#include <algorithm>
#include <map>

#include "backends/backend.hpp"
#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/device.hpp"
#include "plan/program.hpp"

namespace freshet::cuda {

// Takes the rows that other domains need to the host and back. No other row crosses the bus.
template <class T>
class DeviceHalo {
 public:
  void set_atoms(const Stream& stream, const Composition& composition) {
    stream.assign(exports_, composition.exports);
    export_count_ = int(composition.exports.size());
    first_import_ = composition.owned;
    import_count_ = composition.rows - composition.owned;
  }

  void exchange(const Module& module, const Stream& stream, const Program& program, int buffer, Rows<T> rows,
                freshet_direction direction, const Exchange& exchange) {
    const Packing& packing = program.packings[buffer / 2];
    DeviceArray<int>& columns = columns_[buffer / 2];
    if (!columns.data()) stream.assign(columns, packing.columns);
    const size_t size = size_t(export_count_ + import_count_) * packing.width;
    // The last exchange's upload may still be reading the arrays that are about to move.
    if (size * sizeof(T) > staged_.bytes()) stream.wait();
    packed_.grow(size);
    staged_.grow(size);

    const auto copy = [&](bool exports, HaloMode mode) {
      const int count = exports ? export_count_ : import_count_;
      if (count == 0) return;
      const size_t start = exports ? 0 : size_t(export_count_) * packing.width, entries = size_t(count) * packing.width;
      if (mode != HaloMode::pack) stream.upload_pinned(packed_.data() + start, staged_, start, entries);
      stream.launch(module["copy_halo"], {blocks_for(count, kBlockWarps)}, kBlockThreads,
                    HaloCopy<T>{mode, rows, exports ? exports_.data() : nullptr, first_import_, count, columns.data(),
                                int(packing.columns.size()), packing.width, packed_.data() + start});
      if (mode == HaloMode::pack) stream.download(staged_.data() + start, packed_.data() + start, entries);
    };
    const bool features = direction == FRESHET_FEATURES;
    copy(features, HaloMode::pack);
    stream.wait();
    if (!features) std::fill_n(staged_.data(), size_t(export_count_) * packing.width, T(0));
    exchange(direction, staged_.data(), packing.width);
    copy(!features, features ? HaloMode::set : HaloMode::add);
  }

  size_t memory() const { return exports_.bytes() + packed_.bytes(); }

 private:
  DeviceArray<int> exports_;
  int export_count_ = 0, first_import_ = 0, import_count_ = 0;
  std::map<int, DeviceArray<int>> columns_;
  DeviceArray<T> packed_;
  PinnedArray<T> staged_;
};

}  // namespace freshet::cuda
