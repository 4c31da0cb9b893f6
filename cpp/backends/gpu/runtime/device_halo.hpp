#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "backends/device_route.hpp"
#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/device.hpp"
#include "plan/passes.hpp"

namespace freshet::cuda {

// Whether the exports' features for `next` can leave while `pass` computes the other atoms. Sums over the structure
// need all atoms, and all domains at once.
inline bool can_send_early(const Pass& pass, const Pass& next) {
  return next.received.size() == 1 && pass.returned.empty() && pass.summed_values.empty();
}

// Whether the adjoints that `pass` returns can arrive while `next` computes the atoms that are not exported.
inline bool can_receive_late(const Pass& pass, const Pass& next) {
  if (pass.returned.size() != 1 || !next.received.empty() || !next.summed_adjoints.empty()) return false;
  // Otherwise the buffer's place may be another's by then.
  return std::any_of(next.steps.begin(), next.steps.end(), [&](const Step& step) {
    const std::vector<const int*> buffers = buffers_of(step);
    return std::any_of(buffers.begin(), buffers.end(), [&](const int* buffer) { return *buffer == pass.returned[0]; });
  });
}

// Packs the rows that other domains need, and unpacks theirs: in a route's boxes, or else by way of the host.
template <class T>
class DeviceHalo {
 public:
  void set_atoms(const Stream& stream, const Composition& composition) {
    composition_ = &composition;
    has_slots_ = false;
    arrival_.reset();
    stream.assign(exports_, composition.exports);
  }

  // Only an exchange with a DeviceRoute is left under way.
  void start(const Module& module, const Stream& stream, const Program& program, int buffer, Rows<T> rows,
             freshet_direction direction, const Exchange& exchange) {
    const Packing& packing = program.packings[buffer / 2];
    DeviceArray<int>& columns = columns_[buffer / 2];
    if (!columns.data()) stream.assign(columns, packing.columns);
    const HaloCopy<T> form{HaloMode::pack, rows,   nullptr, 0, 0, columns.data(), int(packing.columns.size()),
                           packing.width,  nullptr};
    if (DeviceRoute* route = device_route(exchange)) return send(module, stream, form, direction, *route);
    exchange_on_host(module, stream, form, direction, exchange);
  }

  bool is_under_way() const { return arrival_.has_value(); }

  void finish(const Module& module, const Stream& stream) {
    if (!arrival_) return;
    auto [route, copy] = *std::exchange(arrival_, std::nullopt);
    copy.packed = static_cast<T*>(const_cast<void*>(route->inbox()));
    launch(module, stream, copy, copy.mode == HaloMode::add ? next_slots_.data() : nullptr);
  }

  size_t memory() const {
    return exports_.bytes() + packed_.bytes() + export_rows_.bytes() + import_rows_.bytes() + first_slots_.bytes() +
           next_slots_.bytes();
  }

 private:
  struct Arrival {
    DeviceRoute* route;
    HaloCopy<T> copy;
  };

  static void launch(const Module& module, const Stream& stream, const HaloCopy<T>& copy, const int* next = nullptr) {
    if (copy.count == 0) return;
    stream.launch(module["copy_halo"], {blocks_for(copy.count, kBlockWarps)}, kBlockThreads, copy, next);
  }

  void upload_slots(const Stream& stream, const DeviceRoute& route) {
    std::vector<int> rows = route.import_slots();
    for (int& row : rows) row = row < 0 ? -1 : composition_->owned + row;
    stream.assign(import_rows_, rows);

    const std::vector<int>& slots = route.export_slots();
    rows = slots;
    for (int& row : rows) row = row < 0 ? -1 : composition_->exports[row];
    stream.assign(export_rows_, rows);

    std::vector<int> next(slots.size(), -1), last(composition_->exports.size(), -1);
    for (int slot = 0; slot < int(slots.size()); ++slot) {
      const int before = slots[slot] < 0 ? -1 : std::exchange(last[slots[slot]], slot);
      if (before < 0) continue;
      next[before] = slot;
      rows[slot] = -1;
    }
    stream.assign(first_slots_, rows);
    stream.assign(next_slots_, next);
    has_slots_ = true;
  }

  void send(const Module& module, const Stream& stream, HaloCopy<T> copy, freshet_direction direction,
            DeviceRoute& route) {
    if (!has_slots_) upload_slots(stream, route);
    const bool features = direction == FRESHET_FEATURES;
    const int exports = int(route.export_slots().size()), imports = int(route.import_slots().size());
    copy.atoms = features ? export_rows_.data() : import_rows_.data();
    copy.count = features ? exports : imports;
    copy.packed = static_cast<T*>(route.outbox(direction, copy.packed_width));
    launch(module, stream, copy);
    route.send(stream.handle());
    copy.mode = features ? HaloMode::set : HaloMode::add;
    copy.atoms = features ? import_rows_.data() : first_slots_.data();
    copy.count = features ? imports : exports;
    arrival_ = {&route, copy};
  }

  // No other row crosses the bus.
  void exchange_on_host(const Module& module, const Stream& stream, const HaloCopy<T>& form,
                        freshet_direction direction, const Exchange& exchange) {
    const size_t exports = composition_->exports.size(), imports = composition_->rows - composition_->owned;
    const size_t width = form.packed_width, size = (exports + imports) * width;
    // The last exchange's upload may still be reading the arrays that are about to move.
    if (size * sizeof(T) > staged_.bytes()) stream.wait();
    packed_.grow(size);
    staged_.grow(size);

    const auto move = [&](bool of_exports, HaloMode mode) {
      const size_t count = of_exports ? exports : imports, start = of_exports ? 0 : exports * width;
      if (count == 0) return;
      HaloCopy<T> copy = form;
      copy.mode = mode;
      copy.atoms = of_exports ? exports_.data() : nullptr;
      copy.first = composition_->owned;
      copy.count = int(count);
      copy.packed = packed_.data() + start;
      if (mode != HaloMode::pack) stream.upload_pinned(copy.packed, staged_, start, count * width);
      launch(module, stream, copy);
      if (mode == HaloMode::pack) stream.download(staged_.data() + start, copy.packed, count * width);
    };
    const bool features = direction == FRESHET_FEATURES;
    move(features, HaloMode::pack);
    stream.wait();
    if (!features) std::fill_n(staged_.data(), exports * width, T(0));
    exchange(direction, staged_.data(), int(width));
    move(!features, features ? HaloMode::set : HaloMode::add);
  }

  const Composition* composition_ = nullptr;
  std::map<int, DeviceArray<int>> columns_;

  // The row for each slot of a route's boxes. `first_slots_` has an export's row only once, and `next_slots_` leads on.
  DeviceArray<int> export_rows_, import_rows_, first_slots_, next_slots_;
  bool has_slots_ = false;
  std::optional<Arrival> arrival_;

  DeviceArray<int> exports_;
  DeviceArray<T> packed_;
  PinnedArray<T> staged_;
};

}  // namespace freshet::cuda
