// Linear maps in ordinary arithmetic. A block does one job for one range of rows; each of its warps has 32 rows and one
// panel of channels.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/warp.hpp"

namespace freshet::cuda {

// The atoms or edges of a map's block: a run, or up to `size` of the tile's. Only the GPU knows the number of edges.
FRESHET_INLINE Run map_range(const Operands<Real>& operands, const MapTables& tables, int index, int size) {
  if (tables.runs) return tables.runs[index];
  if (tables.on_edges) wait_for_previous_kernel();
  const int first = tables.on_edges ? 0 : operands.first,
            count = tables.on_edges ? *operands.edge_rows.count : operands.count;
  return {first + index * size, min(size, count - index * size), 0};
}

extern "C" __global__ void __launch_bounds__(kBlockThreads)
    linear_map(const Operands<Real> operands, const MapTables tables) {
  constexpr int kDepth = 32, kPanels = kMapColumns / kWarp, kLoads = kMapRows * kDepth / 4 / kBlockThreads;
  __shared__ Pack<4> inputs[kMapRows][kDepth / 4 + 1], matrix[kPanels][kDepth][kWarp / 4];
  const Run run = map_range(operands, tables, blockIdx.x, kMapRows);
  if (run.count <= 0) return;
  MapJob job = tables.jobs[blockIdx.y];
  job.offset += job.part * job.channels;
  follow_previous_kernel();
  const int panel = warp_in_block() % kPanels, pack = lane() % 8,
            first_row = warp_in_block() / kPanels * 32 + lane() / 8;
  const bool active = panel * kWarp < job.columns && first_row < run.count;
  Pack<4> sums[8] = {};

  for (int s = 0; s < job.sources; ++s) {
    MapSource source = tables.sources[job.first_source + s];
    source.offset += job.part * source.channels;
    const Real* weights = operands.weights + source.weights.shared + run.species * source.weights.per_species;
    if (source.channels == 0) {
      const Pack<4> bias = active ? Pack<4>::load(weights + panel * kWarp + 4 * pack) : Pack<4>{};
      FRESHET_UNROLL
      for (int i = 0; i < 32; ++i) sums[i / 4].of[i % 4] += bias.of[i % 4];
      continue;
    }
    // The next slice is on its way while this one is multiplied.
    Pack<4> next_inputs[kLoads] = {}, next_matrix[kLoads] = {};
    const auto fetch = [&](int depth) {
      FRESHET_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        const int row = (i * kBlockThreads + threadIdx.x) / 8;
        if (row < run.count)
          next_inputs[i] = Pack<4>::load(operands.inputs[0][run.first + row] + source.offset + depth + 4 * pack);
        if (row / kDepth * kWarp < job.columns) {
          next_matrix[i] =
              Pack<4>::load(weights + (row / kDepth * source.channels + depth + row % kDepth) * kWarp + 4 * pack);
        }
      }
    };
    fetch(0);
    for (int depth = 0; depth < source.channels; depth += kDepth) {
      __syncthreads();
      FRESHET_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        const int row = (i * kBlockThreads + threadIdx.x) / 8;
        inputs[row][pack] = next_inputs[i];
        matrix[row / kDepth][row % kDepth][pack] = next_matrix[i];
      }
      __syncthreads();
      if (depth + kDepth < source.channels) fetch(depth + kDepth);
      if (!active) continue;
#pragma unroll 2
      for (int k = 0; k < kDepth / 4; ++k) {
        Pack<4> rows[4];
        FRESHET_UNROLL
        for (int j = 0; j < 4; ++j) rows[j] = matrix[panel][4 * k + j][pack];
        FRESHET_UNROLL
        for (int r = 0; r < 8; ++r) {
          const Pack<4> input = inputs[first_row + 4 * r][k];
          FRESHET_UNROLL
          for (int i = 0; i < 16; ++i) sums[r].of[i % 4] += input.of[i / 4] * rows[i / 4].of[i % 4];
        }
      }
    }
  }

  FRESHET_UNROLL
  for (int r = 0; r < 8; ++r) {
    if (!active || first_row + 4 * r >= run.count) break;
    Real* output = operands.output[run.first + first_row + 4 * r] + job.offset + panel * kWarp + 4 * pack;
    if (operands.accumulate[0]) {
      const Pack<4> earlier = Pack<4>::load(output);
      for (int v = 0; v < 4; ++v) sums[r].of[v] += earlier.of[v];
    }
    sums[r].store(output);
  }
}

}  // namespace freshet::cuda
