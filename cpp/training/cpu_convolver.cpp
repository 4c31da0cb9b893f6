#include <optional>

#include "support/thread_pool.hpp"
#include "training/convolver.hpp"
#include "training/cpu_uvw.hpp"

namespace freshet::training {
namespace {

constexpr int kMostHidden = 256, kRowsPerTask = 64, kReceiversPerTask = 8;

template <class T>
class CpuConvolver final : public Steps<T> {
 public:
  CpuConvolver(const freshet_product& product, const cpu::Kernels<T>& kernels, int threads)
      : Steps<T>(plan_product(product, kernels.panel), kMostHidden, false), kernels_(kernels), pool_(threads) {}

  void order(const freshet_edges& edges, const int64_t* senders, const int64_t* receivers) override {
    const EdgeOrder order = order_of(edges);
    std::fill_n(static_cast<char*>(edges.order), bytes_of(order), 0);
    for (Offset e = 0; e < order.count; ++e) {
      if (!order.holds(senders[e], receivers[e]))
        fail_bad_edge({1, e, senders[e], receivers[e], order.senders, order.receivers}, "");
      ++order.starts[receivers[e]];
    }
    std::partial_sum(order.starts, order.starts + order.receivers + 1, order.starts);
    for (int e = int(order.count) - 1; e >= 0; --e)
      order.edges[--order.starts[receivers[e]]] = {e, int(senders[e]), int(receivers[e])};
  }

 private:
  using Steps<T>::product_;

  // What one thread needs of its own.
  struct Worker {
    EdgeWorker<T> edges;
    AlignedVector<T> plain, transposed, derivative;
  };

  static void clear(T* data, size_t count) { std::fill_n(data, count, 0); }

  void pack_and_clear(const RowUpdates<T>& updates, const EdgeOrder&) override {
    for (const auto& span : updates.clears) clear(span.data, span.count);
    for (const RowCopy<T>& copy : updates.copies) {
      clear(copy.to, size_t(copy.rows) * product_.layout(copy.is_output).packed_width);
      for_each_entry(copy, [&](Offset plain, Offset packed) { copy.to[packed] = copy.from[plain]; });
    }
  }

  void unpack(const RowUpdates<T>& updates) override {
    for (const RowCopy<T>& copy : updates.copies)
      for_each_entry(copy, [&](Offset plain, Offset packed) { copy.to[plain] = copy.from[packed]; });
  }

  template <class Visit>
  void for_each_entry(const RowCopy<T>& copy, Visit visit) {
    if (copy.rows == 0) return;
    const RowLayout& layout = product_.layout(copy.is_output);
    pool_.run_ranges(copy.rows, kRowsPerTask, {}, [&](int begin, int end, int) {
      for (Offset row = begin; row < end; ++row) {
        for (const BlockPlace& block : layout.blocks) {
          const Offset plain = row * layout.width + block.offset,
                       packed = row * layout.packed_width + block.packed_offset;
          for (int m = 0; m < block.components; ++m) {
            for (int c = 0; c < block.channels; ++c)
              visit(plain + c * block.components + m, packed + m * block.padded + c);
          }
        }
      }
    });
  }

  // Gives each uvu weight's place in W and in Matrices::plain.
  template <class Visit>
  void for_each_weight(int hidden, Visit visit) const {
    const int panel = product_.panel;
    Offset place = 0;
    for (const Product::Member& member : product_.members[0]) {
      const PathWeights& weights = product_.path_weights[member.path.index];
      for (int first = 0; first < member.source.channels; first += panel) {
        for (Offset h = 0; h < hidden; ++h, place += panel) {
          for (int c = first; c < std::min(first + panel, weights.channels); ++c) {
            visit(h * product_.weights + weights.first_column + c * weights.stride, place + c - first);
          }
        }
      }
    }
  }

  void convolve(const Work<T>& work, Order order) override {
    refuse_tangents(order);
    int columns = 0;
    for (const Product::Member& member : product_.members[0]) columns += member.source.channels;
    AlignedVector<T> plain(size_t(columns) * work.hidden), transposed(work.dh ? transposed_size(columns, work) : 0);
    for_each_weight(work.hidden, [&](Offset from, Offset to) { plain[to] = work.w[from]; });
    if (work.dh) transpose_panels(plain.data(), columns, work.hidden, product_.panel, transposed.data());

    std::vector<std::atomic<bool>> locks(work.order.senders);
    std::vector<std::optional<Worker>> workers(pool_.size());
    pool_.run(work.order.receivers, {}, [&](int receiver, int index) {
      std::optional<Worker>& worker = workers[index];
      if (!worker)
        worker.emplace(Worker{
            {product_, kernels_, work, false, locks.data()}, {}, {}, AlignedVector<T>(work.dw ? plain.size() : 0)});
      worker->edges.run(receiver, {plain.data(), transposed.data(), work.dw ? worker->derivative.data() : nullptr});
    });
    for (const std::optional<Worker>& worker : workers) {
      if (worker && work.dw)
        for_each_weight(work.hidden, [&](Offset to, Offset from) { work.dw[to] += worker->derivative[from]; });
    }
  }

  void convolve_uvw(const Work<T>& all, Order order) override {
    refuse_tangents(order);
    std::vector<const UvwMap*> uvw_maps;
    for (const UvwMap& map : product_.uvw_maps) {
      if (map.input == all.input) uvw_maps.push_back(&map);
    }
    std::vector<std::optional<UvwMapper<T>>> mappers(uvw_maps.size());
    const auto for_each_mapper = [&](auto task) { pool_.run(int(mappers.size()), {}, [&](int m, int) { task(m); }); };
    for_each_mapper([&](int m) { mappers[m].emplace(product_, *uvw_maps[m], kernels_, all); });

    std::vector<std::atomic<bool>> locks(all.order.senders);
    std::vector<std::optional<Worker>> workers(pool_.size());
    for_each_state(all, [&](const Work<T>& work) {
      if (work.reads_state) for_each_mapper([&](int m) { mappers[m]->expand(work); });
      pool_.run(work.count, {}, [&](int row, int index) {
        if (!workers[index]) workers[index].emplace(Worker{{product_, kernels_, all, true, locks.data()}, {}, {}, {}});
        exchange_state(work, row, *workers[index]);
      });
      if (work.dw) for_each_mapper([&](int m) { mappers[m]->derive(work); });
      pool_.run_ranges(work.output ? work.count : 0, kReceiversPerTask, {}, [&](int begin, int end, int) {
        for (const auto& mapper : mappers) mapper->collapse(work, begin, end);
      });
    });
    if (all.dw) for_each_mapper([&](int m) { mappers[m]->finish(all); });
  }

  void exchange_state(const Work<T>& work, int row, Worker& worker) {
    const size_t size = size_t(work.state_columns) * work.hidden;
    T* state = work.state + row * size;
    if (work.reads_state) worker.plain.assign(state, state + size);
    if (work.dh) {
      worker.transposed.resize(transposed_size(work.state_columns, work));
      transpose_panels(state, work.state_columns, work.hidden, product_.panel, worker.transposed.data());
    }
    if (work.writes_state) clear(state, size);
    worker.edges.run(work.first + row, {work.reads_state ? worker.plain.data() : nullptr, worker.transposed.data(),
                                        work.writes_state ? state : nullptr});
  }

  size_t transposed_size(int columns, const Work<T>& work) const {
    return size_t(columns) * round_up(work.hidden, product_.panel);
  }

  static void refuse_tangents(Order order) {
    if (order == Order::tangent)
      fail(FRESHET_BAD_ARGUMENT, "A CPU takes no tangents. Put each in its factor's place in turn.");
  }

  const cpu::Kernels<T>& kernels_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<Convolver> make_cpu_convolver(const freshet_product& product, const freshet_options& options) {
  const cpu::InstructionSet& set = cpu::choose_instruction_set();
  if (options.float64) return std::make_unique<CpuConvolver<double>>(product, set.float64, thread_count(options));
  return std::make_unique<CpuConvolver<float>>(product, set.float32, thread_count(options));
}

}  // namespace freshet::training
