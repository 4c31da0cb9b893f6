// Sorts each receiver's edges into tiles by their piece, and evaluates their radial basis once for all channels.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/tensor_cores.hpp"
#include "backends/gpu/kernels/edge_tiles.hpp"

namespace freshet::cuda {

// Lists the edges piece by piece, with -1 up to the end of each piece's last tile, and returns the number of tiles.
// Each entry of `pieces` becomes its complement.
FRESHET_INLINE int group_by_piece(int* pieces, int count, int* order) {
  int places = 0;
  for (int first = 0; first < count;) {
    const int own = first + lane() < count ? pieces[first + lane()] : -1;
    const unsigned unlisted = __ballot_sync(kAllLanes, own >= 0);
    if (!unlisted) {
      first += kWarp;
      continue;
    }
    const int piece = __shfl_sync(kAllLanes, own, __ffs(unlisted) - 1);
    for (int e = first + lane(); e - lane() < count; e += kWarp) {
      const bool belongs = e < count && pieces[e] == piece;
      const unsigned lanes = __ballot_sync(kAllLanes, belongs);
      if (belongs) order[places + lanes_before(lanes)] = e, pieces[e] = ~piece;
      places += __popc(lanes);
    }
    const int padding = -places & (kTileEdges - 1);
    if (lane() < padding) order[places + lane()] = -1;
    places += padding;
  }
  if (places == 0 && lane() < kTileEdges) order[lane()] = -1;
  return max(1, places / kTileEdges);
}

// Four lanes share an edge, whose spline factors are in lane `owner`. Each has two large and two small functions.
FRESHET_INLINE void write_basis(const Pack4 (&rows)[kSplineOrder], const float* factors, int owner,
                                BasisTile::Basis& basis) {
  float sums[4] = {};
  FRESHET_UNROLL
  for (int k = 0; k < kSplineOrder; ++k) {
    const float factor = __shfl_sync(kAllLanes, factors[k], owner);
    for (int i = 0; i < 4; ++i) sums[i] += factor * rows[k].of[i];
  }
  unsigned high, low;
  split_pair(sums[0], sums[1], high, low);
  basis[0][lane()] = low;
  basis[1][lane()] = high;
  basis[2][lane()] = nearest_pair(sums[2], sums[3]);
}

// A warp has one receiver, and blockIdx.y is the convolution.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    make_edge_tiles(const Operands<Real> operands, const BasisTiles* all, bool with_slopes) {
  __shared__ int tile_counts[kBlockWarps];
  follow_previous_kernel();
  const BasisTiles out = all[blockIdx.y];
  const Edges<Real>& edges = operands.edges;
  const bool exists = warp_in_grid() < operands.count;
  const int receiver = operands.first + (exists ? warp_in_grid() : 0), species = operands.species[receiver];
  const int start = int(edges.starts[receiver]), count = exists ? edges.counts[receiver] : 0;
  int *pieces = out.scratch + Offset(warp_in_grid()) * out.per_atom * 2 * kTileEdges,
      *order = pieces + out.per_atom * kTileEdges;
#pragma unroll 4
  for (int e = lane(); e < count; e += kWarp) {
    pieces[e] =
        out.table.piece_at(species, operands.species[edges.senders[start + e]], edges.vectors[start + e].length);
  }
  const int tiles = group_by_piece(pieces, count, order);
  if (lane() == 0) tile_counts[warp_in_block()] = exists ? tiles : 0;
  __syncthreads();
  if (!exists) return;
  const int block_begin = blockIdx.x * kBlockWarps * out.per_atom;
  int first_tile = block_begin, block_end = block_begin;
  for (int warp = 0; warp < kBlockWarps; ++warp) {
    first_tile += warp < warp_in_block() ? tile_counts[warp] : 0;
    block_end += tile_counts[warp];
  }
  if (lane() == 0) out.spans[warp_in_grid()] = {first_tile, first_tile + tiles};

  constexpr int kAtOnce = kWarp / kTileEdges;
  for (int done = 0; done < tiles; done += kAtOnce) {
    const int tile = first_tile + done + lane() / kTileEdges, place = lane() % kTileEdges;
    const bool inside = tile < first_tile + tiles;
    const int e = inside ? order[done * kTileEdges + lane()] : -1;
    const unsigned empty = __ballot_sync(kAllLanes, e < 0);
    // Padding adds zeros to the first edge and to the receiver's own row. One row for all would be a bottleneck.
    const int index = start + max(e, 0), sender = e < 0 ? receiver : edges.senders[index];
    const Edge<Real> edge = e < 0 ? Edge<Real>{} : Edge<Real>(edges.vectors[index]);
    SplinePoint<Real> point{};
    if (e >= 0) point = out.table.basis.locate(species, operands.species[sender], edge.length);
    to_stepped(point.value, Real(e >= 0));
    to_stepped(point.slope, Real(0));
    if (inside) {
      const int row = out.embedded ? operands.species[sender] : sender;
      BasisTile* own = out.tiles + tile;
      own->directions[place] = {{edge.direction[0], edge.direction[1], edge.direction[2]}, row};
      own->edges[place] = own->edges[kTileEdges + place] = index;
      if (tile - kTilesAhead >= block_begin) own[-kTilesAhead].senders_ahead[place] = row;
      if (tile + kTilesAhead >= block_end) own->senders_ahead[place] = row;
      if (place == 0) {
        own->piece = e < 0 ? 0 : ~pieces[e];
        own->course.is_half_empty = empty >> lane() >> kTileEdges / 2 & 1;
        if (tile > block_begin) own[-1].course.next_piece = own->piece;
        if (tile + 1 == block_end) own->course.next_piece = own->piece;
      } else if (place <= 5) {
        own->zeros[place - 1] = 0;
      }
    }
    FRESHET_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (done + i >= tiles) break;
      const int owner = i * kTileEdges + lane() / 4, row = __shfl_sync(kAllLanes, point.row, owner);
      Pack4 rows[kSplineOrder];
      FRESHET_UNROLL
      for (int k = 0; k < kSplineOrder; ++k) {
        rows[k] = Pack4::load(out.table.basis.coefficients + Offset(stepped_row(row, k)) * kPieceRank + lane() % 4 * 4);
      }
      BasisTile& target = out.tiles[first_tile + done + i];
      write_basis(rows, point.value, owner, target.values);
      if (with_slopes) write_basis(rows, point.slope, owner, target.slopes);
    }
  }
}

}  // namespace freshet::cuda
