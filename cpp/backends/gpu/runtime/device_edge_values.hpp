#pragma once

#include "backends/gpu/runtime/device.hpp"
#include "math/operands.hpp"

namespace freshet::cuda {

// The size of a tile that has values of edges. It has a row for each place that the list has for its atoms.
template <class T>
struct EdgeTile {
  size_t runs, atoms = 0, rows = 0;
  int width = 0;
  size_t kept = 0;  // entries, of all tiles together

  size_t bytes() const {
    if (rows == 0) return 0;
    return with_headroom(atoms) * sizeof(Span) + with_headroom(rows) * sizeof(EdgeRow<T>) +
           (with_headroom(rows * width) + with_headroom(kept)) * sizeof(T);
  }
};

template <class T>
class DeviceEdgeValues {
 public:
  void allocate(const EdgeTile<T>& tile) {
    if (tile.kept == 0) kept_ = {};
    kept_.grow(tile.kept);
    count_.grow(1);
    spans_.grow(tile.atoms);
    rows_.grow(tile.rows);
    values_.grow(tile.rows * tile.width);
    capacity_ = int(tile.rows);
  }

  EdgeRows<T> rows() const { return {rows_.data(), spans_.data(), count_.data(), capacity_}; }
  T* values() const { return values_.data(); }
  T* kept() const { return kept_.data(); }
  size_t memory() const { return spans_.bytes() + rows_.bytes() + values_.bytes() + kept_.bytes(); }

 private:
  DeviceArray<int> count_;
  DeviceArray<Span> spans_;
  DeviceArray<EdgeRow<T>> rows_;
  DeviceArray<T> values_, kept_;
  int capacity_ = 0;
};

}  // namespace freshet::cuda
