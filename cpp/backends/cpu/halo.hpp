#pragma once

#include <algorithm>

#include "backends/backend.hpp"
#include "plan/program.hpp"
#include "support/host_memory.hpp"

namespace freshet::cpu {

// Exchanges a buffer's rows with other domains, through `packed`.
template <class T>
void exchange_halo(const Composition& composition, const Packing& packing, Rows<T> rows, freshet_direction direction,
                   const Exchange& exchange, std::vector<T>& packed) {
  const size_t exports = composition.exports.size(), end = exports + composition.rows - composition.owned;
  const auto for_each_entry = [&](size_t first, size_t last, auto copy) {
    for (size_t index = first; index < last; ++index) {
      T* row = rows[index < exports ? composition.exports[index] : composition.owned + int(index - exports)];
      T* packed_row = packed.data() + index * packing.width;
      for (const int column : packing.columns) copy(*row++, column < 0 ? nullptr : packed_row + column);
    }
  };
  const auto pack = [](T entry, T* place) {
    if (place) *place = entry;
  };
  grow(packed, end * packing.width);
  if (direction == FRESHET_FEATURES) {
    for_each_entry(0, exports, pack);
    exchange(direction, packed.data(), packing.width);
    for_each_entry(exports, end, [](T& entry, const T* place) { entry = place ? *place : 0; });
  } else {
    std::fill_n(packed.begin(), exports * packing.width, T(0));
    for_each_entry(exports, end, pack);
    exchange(direction, packed.data(), packing.width);
    for_each_entry(0, exports, [](T& entry, const T* place) { entry += place ? *place : 0; });
  }
}

}  // namespace freshet::cpu
