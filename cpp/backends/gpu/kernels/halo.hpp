// Copies between a buffer's padded rows and the packed rows that domains exchange.
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"

namespace freshet::cuda {

// A warp's row, if it has no padding and can move N entries at a time.
template <int N>
FRESHET_INLINE void copy_unpadded(const HaloCopy<Real>& copy, Real* row, int index, const int* next) {
  for (int i = N * lane(); i < copy.width; i += N * kWarp) {
    Real* packed = copy.packed + i;
    if (copy.mode == HaloMode::pack) {
      Pack<N>::load(row + i).store(packed + Offset(index) * copy.width);
      continue;
    }
    Pack<N> sum = copy.mode == HaloMode::add ? Pack<N>::load(row + i) : Pack<N>{};
    for (int slot = index; slot >= 0; slot = next ? next[slot] : -1) {
      const Pack<N> term = Pack<N>::load(packed + Offset(slot) * copy.width);
      for (int k = 0; k < N; ++k) sum.of[k] += term.of[k];
    }
    sum.store(row + i);
  }
}

// A packed row whose atom is -1 is skipped, or packed as zeros. `next` is null, or chains the packed rows that are
// added to the same atom, so that their order is fixed.
extern "C" __global__ void copy_halo(const HaloCopy<Real> copy, const int* next) {
  constexpr int kEntries = 16 / sizeof(Real);
  const int index = warp_in_grid();
  if (index >= copy.count) return;
  const int atom = copy.atoms ? copy.atoms[index] : copy.first + index;
  Real* packed = copy.packed + Offset(index) * copy.packed_width;
  if (atom < 0) {
    for (int i = lane(); copy.mode == HaloMode::pack && i < copy.packed_width; i += kWarp) packed[i] = 0;
    return;
  }
  Real* row = copy.rows[atom];
  if (copy.width == copy.packed_width && copy.width % kEntries == 0 && Word(row) % 16 == 0) {
    return copy_unpadded<kEntries>(copy, row, index, next);
  }
  for (int i = lane(); i < copy.width; i += kWarp) {
    const int column = copy.columns[i];
    if (copy.mode == HaloMode::pack) {
      if (column >= 0) packed[column] = row[i];
      continue;
    }
    Real sum = copy.mode == HaloMode::add ? row[i] : 0;
    for (int slot = index; column >= 0 && slot >= 0; slot = next ? next[slot] : -1) {
      sum += copy.packed[Offset(slot) * copy.packed_width + column];
    }
    row[i] = sum;
  }
}

}  // namespace freshet::cuda
