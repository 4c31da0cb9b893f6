// Copies between a buffer's padded rows and the packed rows that domains exchange.
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"

namespace freshet::cuda {

extern "C" __global__ void copy_halo(const HaloCopy<Real> copy) {
  const int index = warp_in_grid();
  if (index >= copy.count) return;
  Real* row = copy.rows[copy.atoms ? copy.atoms[index] : copy.first + index];
  Real* packed = copy.packed + Offset(index) * copy.packed_width;
  for (int i = lane(); i < copy.width; i += kWarp) {
    const int column = copy.columns[i];
    if (copy.mode != HaloMode::pack) {
      write(row[i], column < 0 ? 0 : packed[column], copy.mode == HaloMode::add);
    } else if (column >= 0) {
      packed[column] = row[i];
    }
  }
}

}  // namespace freshet::cuda
