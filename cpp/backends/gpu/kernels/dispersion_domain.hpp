// What D3 needs besides its three passes when the host takes them one at a time. See DispersionPasses.
#pragma once

#include "backends/gpu/kernels/dispersion.hpp"

namespace freshet::cuda {

// Gives each site what the pass reads of it, from `work.values`.
extern "C" __global__ void d3_import(const DispersionWork<Real> work, PairPass pass) {
  const Offset site = Offset(blockIdx.x) * kBlockThreads + threadIdx.x;
  if (site >= work.search.sites) return;
  const double value = work.values[work.search.atoms[site]];
  if (pass == PairPass::energy) {
    store_shares(work, int(site), value);
  } else {
    work.by_coordination[site] = Real(value);
  }
}

extern "C" __global__ void __launch_bounds__(kBlockThreads, kDispersionBlocks)
    d3_moment(const DispersionWork<Real> work, double range) {
  sum_cluster<PairPass::moment>(work, range);
}

}  // namespace freshet::cuda
