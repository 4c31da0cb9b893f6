#pragma once

#include "backends/device_route.hpp"
#include "engine/evaluator.hpp"
#include "halo/halo.hpp"

namespace freshet {

// The entries in the widest row that a model's domains exchange, or 0.
int widest_halo_row(const Model& model);

// Serves one domain's exchanges through a halo's direct route.
class HaloExchange final : DeviceRoute {
 public:
  // `notify` is the domain's own exchange, which is called without rows.
  HaloExchange(std::shared_ptr<halo::Halo> halo, const Points& points, size_t entry_size, Exchange notify);
  HaloExchange(const HaloExchange&) = delete;

  Exchange exchange();
  // Whether the back end should hold the exports apart, to compute the other atoms while rows travel.
  bool overlaps(const Points& points) const;
  // Throws if the halo has been connected again since.
  void check_current() const;
  // After a failed evaluation.
  void release_neighbours() noexcept { links().release_neighbours(); }

 private:
  halo::Links& links() const { return *halo_->links(); }
  template <class T>
  void exchange_on_host(freshet_direction direction, T* rows, size_t width);

  const std::vector<int>& export_slots() const override { return slots_[halo::kExports]; }
  const std::vector<int>& import_slots() const override { return slots_[halo::kImports]; }
  void* outbox(freshet_direction direction, int width) override;
  void send(void* stream) override { links().send(stream); }
  const void* inbox() override { return links().device_inbox(); }

  std::shared_ptr<halo::Halo> halo_;
  int64_t connection_;
  size_t entry_size_, export_count_;
  Exchange notify_;
  std::vector<int> slots_[2];
};

}  // namespace freshet
