#include "engine/halo_exchange.hpp"

#include <algorithm>
#include <utility>

#include "plan/schedule.hpp"

namespace freshet {
namespace {

using halo::kExports;
using halo::kImports;

// A GPU keeps the edges of up to one tile of atoms between passes, which it can't do for two parts. And a small part
// leaves it idle for longer than the exchange takes.
constexpr int kFewestAtomsToOverlap = 8192, kSmallestPart = 2048;

}  // namespace

int widest_halo_row(const Model& model) {
  const Program program = lower(model, {1, false, 1});
  int widest = 0;
  for (const Pass& pass : make_schedule(program, {false, false}, 0).passes) {
    for (const std::vector<int>* buffers : {&pass.received, &pass.returned}) {
      for (const int buffer : *buffers) widest = std::max(widest, program.packings[buffer / 2].width);
    }
  }
  return widest;
}

HaloExchange::HaloExchange(std::shared_ptr<halo::Halo> halo, const Points& points, size_t entry_size, Exchange notify)
    : halo_(std::move(halo)),
      connection_(halo_->connections()),
      entry_size_(entry_size),
      export_count_(points.exports.size()),
      notify_(std::move(notify)) {
  const auto require = [](bool condition) {
    if (!condition) fail(FRESHET_BAD_ARGUMENT, "The domain's exports and imports are not those of its halo.");
  };
  const int count = int(points.numbers.size());
  std::vector<int> index_of(count, -1);
  for (size_t i = 0; i < export_count_; ++i) index_of[points.exports[i]] = int(i);
  int imports = 0;
  for (int p = points.owned; p < count; ++p) {
    if (!points.left_out(p) && points.original(p) == p) index_of[p] = imports++;
  }
  for (const halo::Side side : {kExports, kImports}) {
    slots_[side].reserve(halo_->points(side).size());
    for (const int p : halo_->points(side)) {
      require(side == kExports ? p >= 0 && p < points.owned : p >= points.owned && p < count);
      require(index_of[p] >= 0 || points.left_out(p));
      slots_[side].push_back(index_of[p]);
      if (side == kImports && std::exchange(index_of[p], -1) >= 0) --imports;
    }
  }
  require(imports == 0);
}

void HaloExchange::check_current() const {
  if (halo_->connections() != connection_) {
    fail(FRESHET_BAD_ARGUMENT, "The halo has changed since the domain was set. Call freshet_engine_set_domain again.");
  }
}

bool HaloExchange::overlaps(const Points& points) const {
  if (!links().on_gpu() || halo_->overlap() == FRESHET_OVERLAP_NEVER) return false;
  if (halo_->overlap() == FRESHET_OVERLAP_ALWAYS) return true;
  const int exports = int(export_count_);
  const auto left_out = std::count(points.numbers.begin(), points.numbers.begin() + points.owned, FRESHET_NO_ATOM);
  const int atoms = points.owned - int(left_out);
  return atoms > kFewestAtomsToOverlap && std::min(exports, atoms - exports) >= kSmallestPart;
}

Exchange HaloExchange::exchange() {
  const auto on_host = [this](freshet_direction direction, void* rows, int width) {
    if (entry_size_ == sizeof(double)) return exchange_on_host(direction, static_cast<double*>(rows), width);
    exchange_on_host(direction, static_cast<float*>(rows), width);
  };
  return RoutedExchange{on_host, links().on_gpu() ? static_cast<DeviceRoute*>(this) : nullptr};
}

void* HaloExchange::outbox(freshet_direction direction, int width) {
  notify_(direction, nullptr, width);
  return links().device_outbox(direction, width * entry_size_);
}

template <class T>
void HaloExchange::exchange_on_host(freshet_direction direction, T* rows, size_t width) {
  notify_(direction, nullptr, int(width));
  const halo::Side out = halo::sending_side(direction), in = halo::receiving_side(direction);
  const auto row = [&](halo::Side side, int index) { return rows + (index + side * export_count_) * width; };
  T* sent = reinterpret_cast<T*>(links().host_outbox(direction, width * sizeof(T)));
  for (const int index : slots_[out]) {
    sent = index < 0 ? std::fill_n(sent, width, T(0)) : std::copy_n(row(out, index), width, sent);
  }
  links().send(nullptr);
  const T* received = reinterpret_cast<const T*>(links().host_inbox());
  for (const int index : slots_[in]) {
    const T* from = std::exchange(received, received + width);
    if (index < 0) continue;
    T* to = row(in, index);
    in == kImports ? std::copy_n(from, width, to) : std::transform(from, from + width, to, to, std::plus<T>());
  }
}

}  // namespace freshet
