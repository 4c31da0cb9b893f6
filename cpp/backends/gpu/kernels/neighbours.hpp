// Building the neighbour list, and finding each step's edges in it.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/counting.hpp"

namespace freshet::cuda {

extern "C" __global__ void count_bins(const ListBuild build) {
  const int atom = blockIdx.x * kBlockThreads + threadIdx.x;
  if (atom >= build.points) return;
  const Grid& grid = build.grids[build.structure_of[atom]];
  const Bin bin = grid.bin_of(build.positions + 3 * Offset(atom));
  build.bins[atom] = bin;
  add_to_count(build.bucket_starts + grid.bucket_of(bin), 1);
}

// Turns each bucket's end into its start.
extern "C" __global__ void fill_bins(const ListBuild build) {
  const int atom = blockIdx.x * kBlockThreads + threadIdx.x;
  if (atom >= build.points) return;
  const int bucket = build.grids[build.structure_of[atom]].bucket_of(build.bins[atom]);
  build.members[add_to_count(build.bucket_starts + bucket, -1) - 1] = atom;
}

// A receiver has a block. Neighbouring lanes share a bin's atoms.
template <class Visit>
FRESHET_INLINE void search_by_block(const ListBuild& build, int receiver, Visit visit) {
  const BinnedAtoms atoms{build.positions, build.bins, build.bucket_starts, build.members};
  const Grid grid = build.grids[build.structure_of[receiver]];
  constexpr int kShares = kBlockThreads / kWarp;
  for (int nearby = threadIdx.x / kShares; nearby < grid.nearby_bins(); nearby += kWarp) {
    search_bin(grid, atoms, receiver, nearby, visit, threadIdx.x % kShares, kShares);
  }
}

extern "C" __global__ void count_neighbours(const ListBuild build) {
  const int receiver = blockIdx.x;
  Offset *longest = build.starts + build.receivers + 1, *crowded = longest + 1;
  int count = 0;
  if (*crowded == 0) search_by_block(build, receiver, [&](Neighbour, double) { return ++count <= kMaxNeighbours; });
  count = block_sum(count);
  if (threadIdx.x != 0) return;
  build.starts[receiver + 1] = count;
  if (count > *longest) atomicMax(longest, Offset(count));
  if (count > kMaxNeighbours) *crowded = receiver + 1;
}

extern "C" __global__ void list_neighbours(const ListBuild build, const ListTile tile, RankedNeighbour* scratch) {
  __shared__ int filled;
  const int receiver = tile.first + blockIdx.x;
  const Offset start = build.starts[receiver];
  const int count = int(build.starts[receiver + 1] - start);
  const double radius = build.grids[0].radius;
  RankedNeighbour* unsorted = scratch + Offset(blockIdx.x) * tile.stride;
  if (threadIdx.x == 0) filled = 0;
  __syncthreads();
  search_by_block(build, receiver, [&](Neighbour neighbour, double square) {
    unsorted[atomicAdd(&filled, 1)] = RankedNeighbour::of(neighbour, build.species[neighbour.atom], square, radius);
    return true;
  });
  __syncthreads();
  for (int n = threadIdx.x; n < count; n += kBlockThreads) {
    const RankedNeighbour own = unsorted[n];
    int place = 0;
    for (int other = 0; other < count; ++other) place += RankedNeighbour(unsorted[other]) < own;
    tile.neighbours[start + place] = own.neighbour;
  }
}

extern "C" __global__ void find_edges(const ListTile tile, const Cell* cells, const int* structure_of,
                                      const double* positions, double cutoff, int most_edges, const int* originals,
                                      const Edges<Real> edges, Word* overlap) {
  follow_previous_kernel();
  if (warp_in_grid() >= tile.count) return;
  const int receiver = tile.first + warp_in_grid();
  const Cell cell = cells[structure_of[receiver]];
  const Offset start = tile.starts[receiver], end = tile.starts[receiver + 1],
               place = Offset(warp_in_grid()) * tile.stride;
  int count = 0;
  // The loads of several rounds are in flight together. A lane past the end reads the last neighbour again.
  constexpr int kRounds = 2;
  for (Offset first = start + lane(); first - lane() < end; first += kRounds * kWarp) {
    int atoms[kRounds], senders[kRounds];
    double vectors[kRounds][3], squares[kRounds];
    FRESHET_UNROLL
    for (int r = 0; r < kRounds; ++r) {
      const Neighbour neighbour = tile.neighbours[first + r * kWarp < end ? first + r * kWarp : end - 1];
      atoms[r] = neighbour.atom;
      senders[r] = originals[neighbour.atom];
      squares[r] = edge_vector(cell, positions, receiver, neighbour, vectors[r]);
    }
    FRESHET_UNROLL
    for (int r = 0; r < kRounds; ++r) {
      const double square = first + r * kWarp < end ? squares[r] : cutoff * cutoff;
      const bool overlaps = square < kOverlapDistance * kOverlapDistance,
                 inside = square < cutoff * cutoff && !overlaps;
      if (overlaps) *overlap = Word(receiver + 1) << 32 | unsigned(atoms[r]);
      const unsigned lanes_inside = __ballot_sync(kAllLanes, inside);
      if (inside) {
        const Offset e = place + count + lanes_before(lanes_inside);
        edges.senders[e] = senders[r];
        edges.vectors[e] = make_edge<Real>(vectors[r], square);
        edges.adjoints[e] = {};
      }
      count += __popc(lanes_inside);
    }
  }
  if (lane() != 0) return;
  if (count == 0) edges.adjoints[place] = {};  // an empty tile of edges adds its zeros there
  if (count > most_edges) *overlap = Word(receiver + 1) << 32 | unsigned(-1);
  tile.edge_starts[receiver] = place;
  edges.counts[receiver] = count;
}

}  // namespace freshet::cuda
