// One thread's work on the edges of one receiver, in tiles that bound its memory.
#pragma once

#include <atomic>
#include <numeric>
#include <thread>

#include "backends/cpu/instruction_sets.hpp"
#include "support/host_memory.hpp"
#include "training/product.hpp"

namespace freshet::training {

inline int round_up(int count, int step) { return (count + step - 1) / step * step; }

// W for some paths, laid out as Work::state is; the same as [column][h, padded to panels]; and the sum of dF/dW.
template <class T>
struct Matrices {
  const T *plain, *transposed;
  T* derivative;  // or null
};

template <class T>
void transpose_panels(const T* plain, int columns, int hidden, int panel, T* transposed) {
  const int width = round_up(hidden, panel);
  for (int column = 0; column < columns; column += panel) {
    for (int h = 0; h < hidden; ++h) {
      for (int c = 0; c < panel; ++c) transposed[Offset(column + c) * width + h] = *plain++;
    }
  }
}

template <class T>
class EdgeWorker {
 public:
  EdgeWorker(const Product& product, const cpu::Kernels<T>& kernels, const Work<T>& work, bool uvw,
             std::atomic<bool>* locks)
      : product_(product),
        kernels_(kernels),
        work_(work),
        uvw_(uvw),
        needs_adjoints_(uvw || work.reads_state || work.dw),
        panel_(product.panel),
        dh_width_(round_up(work.hidden, panel_)),
        locks_(locks),
        h_(kTile * work.hidden),
        y_(kTile * product.harmonics),
        weights_(kTile * panel_),
        dx_(size_t(kTile) * product.inputs.packed_width),
        dy_(kTile * product.harmonics * panel_ / 2),
        dh_(kTile * dh_width_) {}

  void run(int receiver, const Matrices<T>& matrices) {
    const Offset end = work_.order.starts[receiver + 1];
    for (Offset first = work_.order.starts[receiver]; first < end; first += kTile) {
      edges_ = work_.order.edges + first;
      count_ = int(std::min<Offset>(kTile, end - first));
      gather();
      Offset column = 0;
      for (const Product::Member& member : product_.members[uvw_]) {
        if (uvw_ && product_.path_weights[member.path.index].input != work_.input) continue;
        if (uvw_) column = product_.path_weights[member.path.index].first_column;
        for (int channel = 0; channel < member.source.channels; channel += panel_, column += panel_) {
          take_panel(receiver, member, channel, column, matrices);
        }
      }
      scatter();
    }
  }

 private:
  static constexpr int kTile = 64;

  void gather() {
    const int harmonics = product_.harmonics;
    for (int e = 0; e < count_; ++e) {
      const Offset edge = edges_[e].edge;
      std::copy_n(work_.h + edge * work_.hidden_stride, work_.hidden, &h_[e * work_.hidden]);
      std::copy_n(work_.y + edge * harmonics, harmonics, &y_[e * harmonics]);
      x_[e] = work_.x + Offset(edges_[e].sender) * product_.inputs.packed_width;
    }
    if (!needs_adjoints_) return;
    for (AlignedVector<T>* sums : {&dx_, &dy_, &dh_}) std::fill_n(sums->begin(), sums->size() / kTile * count_, 0);
  }

  void take_panel(int receiver, const Product::Member& member, int channel, Offset column,
                  const Matrices<T>& matrices) {
    const int hidden = work_.hidden, offset = member.input_offset + channel;
    const int first_harmonic = product_.path_weights[member.path.index].first_harmonic;
    const Offset output = Offset(receiver) * product_.outputs.packed_width + member.path.output_offset + channel;
    T* weights = weights_.data();
    if (matrices.plain) {
      kernels_.multiply(
          {count_, hidden, h_.data(), hidden, 1, matrices.plain + column * hidden, panel_, weights, panel_, false});
    }
    kernels_.sweep({&member.path, member.source.components(), member.source.channels, count_, x_, offset,
                    &y_[first_harmonic], product_.harmonics, weights, needs_adjoints_,
                    work_.g && !uvw_ ? work_.g + output : nullptr,
                    work_.output && !uvw_ ? work_.output + output : nullptr, &dx_[offset], product_.inputs.packed_width,
                    &dy_[first_harmonic * panel_ / 2]});
    for (int h = 0; work_.dh && h < hidden; h += panel_) {
      kernels_.multiply({count_, panel_, weights, panel_, 1, matrices.transposed + column * dh_width_ + h, dh_width_,
                         &dh_[h], dh_width_, true});
    }
    if (matrices.derivative) {
      kernels_.multiply(
          {hidden, count_, h_.data(), 1, hidden, weights, panel_, matrices.derivative + column * hidden, panel_, true});
    }
  }

  void scatter() {
    const int harmonics = product_.harmonics, width = product_.inputs.packed_width, lanes = panel_ / 2;
    for (int e = 0; e < count_; ++e) {
      const Offset edge = edges_[e].edge, sender = edges_[e].sender;
      for (int h = 0; work_.dh && h < work_.hidden; ++h)
        work_.dh[edge * work_.hidden_stride + h] += dh_[e * dh_width_ + h];
      for (int b = 0; work_.dy && b < harmonics; ++b) {
        const T* sums = &dy_[(e * harmonics + b) * lanes];
        work_.dy[edge * harmonics + b] += std::accumulate(sums, sums + lanes, T(0));
      }
      if (!work_.dx) continue;
      while (locks_[sender].exchange(true, std::memory_order_acquire)) std::this_thread::yield();
      for (int i = 0; i < width; ++i) work_.dx[sender * width + i] += dx_[size_t(e) * width + i];
      locks_[sender].store(false, std::memory_order_release);
    }
  }

  const Product& product_;
  const cpu::Kernels<T>& kernels_;
  const Work<T> work_;
  const bool uvw_, needs_adjoints_;
  const int panel_, dh_width_;
  std::atomic<bool>* locks_;  // of each sender's dx
  AlignedVector<T> h_, y_, weights_, dx_, dy_, dh_;
  const T* x_[kTile] = {};
  const SortedEdge* edges_ = nullptr;
  int count_ = 0;
};

}  // namespace freshet::training
