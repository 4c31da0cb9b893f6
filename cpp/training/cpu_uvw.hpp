// One uvw path's products between the receivers' state and their outputs, on a CPU.
#pragma once

#include "training/cpu_edges.hpp"

namespace freshet::training {

template <class T>
class UvwMapper {
 public:
  UvwMapper(const Product& product, const UvwMap& map, const cpu::Kernels<T>& kernels, const Work<T>& work)
      : product_(product),
        map_(map),
        kernels_(kernels),
        depth_(map.padded * work.hidden),
        state_width_(Offset(work.state_columns) * work.hidden),
        matrix_(work.output ? size_t(depth_) * map.output.padded : 0),
        transposed_(work.reads_state ? size_t(depth_) * map.output.channels : 0),
        derivative_(work.dw ? size_t(depth_) * map.output.channels : 0) {
    for_each_weight(work.hidden, [&](Offset weight, Offset row, Offset channel) {
      if (work.output) matrix_[row * map.output.padded + channel] = work.w[weight];
      if (work.reads_state) transposed_[channel * depth_ + row] = work.w[weight];
    });
  }

  // state = g W^T
  void expand(const Work<T>& work) const {
    for_each_panel(work, [&](const T* g, T* state, int column) {
      kernels_.multiply({work.count, map_.output.channels, g, product_.outputs.packed_width, 1, &transposed_[column],
                         depth_, state, state_width_, false});
    });
  }

  // dW += state^T g, which finish() hands over.
  void derive(const Work<T>& work) {
    for_each_panel(work, [&](const T* g, T* state, int column) {
      kernels_.multiply({map_.output.channels, work.count, g, 1, product_.outputs.packed_width, state, state_width_,
                         &derivative_[column], depth_, true});
    });
  }

  void finish(const Work<T>& work) const {
    for_each_weight(work.hidden, [&](Offset weight, Offset row, Offset channel) {
      work.dw[weight] += derivative_[channel * depth_ + row];
    });
  }

  // output += state W, for some of the state's receivers.
  void collapse(const Work<T>& work, int begin, int end) const {
    for (int k = 0; k < map_.output.components; ++k) {
      for (int channel = 0; channel < map_.output.padded; channel += product_.panel) {
        kernels_.multiply({end - begin, depth_, state(work, k) + begin * state_width_, state_width_, 1,
                           &matrix_[channel], map_.output.padded,
                           work.output + output_place(work.first + begin, k) + channel, product_.outputs.packed_width,
                           true});
      }
    }
  }

 private:
  T* state(const Work<T>& work, int k) const {
    return work.state + Offset(map_.first_column + k * map_.padded) * work.hidden;
  }

  Offset output_place(int receiver, int k) const {
    return Offset(receiver) * product_.outputs.packed_width + map_.output.packed_offset + k * map_.output.padded;
  }

  template <class Visit>
  void for_each_panel(const Work<T>& work, Visit visit) const {
    for (int column = 0; column < depth_; column += product_.panel) {
      for (int k = 0; k < map_.output.components; ++k)
        visit(work.g + output_place(work.first, k), state(work, k) + column, column);
    }
  }

  // Gives each weight's place in W, its place in a component's state, and its output channel.
  template <class Visit>
  void for_each_weight(int hidden, Visit visit) const {
    const int panel = product_.panel;
    for (Offset h = 0; h < hidden; ++h) {
      for (Offset u = 0; u < map_.channels; ++u) {
        const Offset first = h * product_.weights + map_.first_weight + u * map_.weight_stride;
        for (int w = 0; w < map_.output.channels; ++w)
          visit(first + w, (u / panel * hidden + h) * panel + u % panel, w);
      }
    }
  }

  const Product& product_;
  const UvwMap& map_;
  const cpu::Kernels<T>& kernels_;
  int depth_;
  Offset state_width_;
  AlignedVector<T> matrix_, transposed_, derivative_;
};

}  // namespace freshet::training
