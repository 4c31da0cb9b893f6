// The order of a training convolution's steps, for any device.
#pragma once

#include <memory>
#include <mutex>

#include "training/product.hpp"

namespace freshet::training {

// The three shapes of a call, which have kernels of their own.
enum class Order { forward, backward, tangent };

class Convolver {
 public:
  virtual ~Convolver() = default;
  virtual void order(const freshet_edges& edges, const int64_t* senders, const int64_t* receivers) = 0;
  virtual size_t space(const freshet_edges& edges, const freshet_derivatives& call) const = 0;
  virtual void derive(const freshet_edges& edges, const freshet_derivatives& call, void* space) = 0;

  std::mutex turn;  // autograd calls from threads of its own
};

std::unique_ptr<Convolver> make_cpu_convolver(const freshet_product& product, const freshet_options& options);
std::unique_ptr<Convolver> make_cuda_convolver(const freshet_product& product, const freshet_options& options);

EdgeOrder order_of(const freshet_edges& edges);
size_t bytes_of(const EdgeOrder& order);
[[noreturn]] void fail_bad_edge(const BadEdge& bad, const char* when);

template <class T>
class Steps : public Convolver {
 public:
  size_t space(const freshet_edges& edges, const freshet_derivatives& call) const final;
  void derive(const freshet_edges& edges, const freshet_derivatives& call, void* space) override;

 protected:
  Steps(Product product, int most_hidden, bool takes_plain_outputs)
      : product_(std::move(product)), most_hidden_(most_hidden), takes_plain_outputs_(takes_plain_outputs) {}

  virtual void pack_and_clear(const RowUpdates<T>& updates, const EdgeOrder& order) = 0;
  // Adds to the plain output if the uvu paths do.
  virtual void unpack(const RowUpdates<T>& updates) = 0;
  // The warps that share the forward pass's edges, if they store whole rows of the output. Otherwise 0.
  virtual int storing_warps(const EdgeOrder&) { return 0; }
  // The uvu paths.
  virtual void convolve(const Work<T>& work, Order order) = 0;
  // The uvw paths of `work.input`, `work.count` receivers at a time.
  virtual void convolve_uvw(const Work<T>& work, Order order) = 0;

  const Product product_;

 private:
  // In entries from the start of the work space. The results come first, so that they are cleared as one.
  struct Places {
    size_t dx, output, x, x_tangent, g, state, end;
  };
  Places places(const freshet_edges& edges, const freshet_derivatives& call) const;
  void run(Work<T> work, Order order, size_t state_size);
  bool packs_outputs() const { return !takes_plain_outputs_ || !product_.uvw_maps.empty(); }

  int most_hidden_;           // that the kernels take at once
  bool takes_plain_outputs_;  // for uvu paths
};

// Calls step() with `work` set to each range of receivers in turn.
template <class T, class Step>
void for_each_state(Work<T> work, Step step) {
  for (const int most = work.count; work.first < work.order.receivers; work.first += work.count) {
    work.count = std::min(most, work.order.receivers - work.first);
    step(work);
  }
}

}  // namespace freshet::training
