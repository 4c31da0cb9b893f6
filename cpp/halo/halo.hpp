#pragma once

#include "halo/links.hpp"

namespace freshet::halo {

// Chooses the route together with the other ranks, and holds it. See freshet_halo.h.
class Halo {
 public:
  static constexpr int kNoGpu = -1;

  explicit Halo(const freshet_halo_options& options);

  // Collective. `row_bytes` is the size of the widest row.
  void connect(int gpu, size_t row_bytes, const freshet_neighbour* neighbours, int count);
  freshet_halo_state inspect() const {
    return {route_, description_.c_str(), trouble_.c_str(), links_ && links_->is_broken()};
  }

  // Null if there is no direct route.
  Links* links() const { return links_.get(); }
  // The domain's point for each row of a box.
  const std::vector<int>& points(Side side) const { return points_[side]; }
  int64_t connections() const { return connections_; }
  freshet_overlap overlap() const { return overlap_; }

 private:
  std::vector<Link> take_points(const freshet_neighbour* neighbours, int count);
  void survey();
  bool suits(freshet_route route) const;
  std::string describe(freshet_route route) const;
  void start(freshet_route route);
  void give_up(const std::string& cause);

  Team team_;
  freshet_route wanted_;
  freshet_overlap overlap_;
  Seconds timeout_;
  std::string node_;
  std::vector<std::string> nccl_libraries_{"libnccl.so.2"};

  int gpu_ = kNoGpu;
  bool all_have_gpus_ = false, nccl_starts_ = true;
  int nodes_ = 0;
  std::vector<int> places_;  // of each rank on this node, or -1

  freshet_route route_ = FRESHET_ROUTE_BEST;
  std::string description_, trouble_;
  std::unique_ptr<Links> links_;
  std::vector<int> points_[2];
  int64_t connections_ = 0;
};

}  // namespace freshet::halo
