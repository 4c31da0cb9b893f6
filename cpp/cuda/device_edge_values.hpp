#pragma once

#include "cuda/device.hpp"
#include "math/operands.hpp"

namespace freshet::cuda {

// The rows and values of one tile's edges.
template <class T>
class DeviceEdgeValues {
 public:
  // What memory() will be after allocate().
  static size_t bytes(size_t atoms, size_t rows, int width) {
    return with_headroom(atoms) * sizeof(Span) + with_headroom(rows) * sizeof(EdgeRow<T>) +
           with_headroom(rows * width) * sizeof(T);
  }

  void allocate(size_t atoms, size_t rows, int width) {
    count_.grow(1);
    spans_.grow(atoms);
    rows_.grow(rows);
    values_.grow(rows * width);
    capacity_ = int(rows);
  }

  EdgeRows<T> rows() const { return {rows_.data(), spans_.data(), count_.data(), capacity_}; }
  T* values() const { return values_.data(); }
  size_t memory() const { return spans_.bytes() + rows_.bytes() + values_.bytes(); }

 private:
  DeviceArray<int> count_;
  DeviceArray<Span> spans_;
  DeviceArray<EdgeRow<T>> rows_;
  DeviceArray<T> values_;
  int capacity_ = 0;
};

}  // namespace freshet::cuda
