// What the host and the GPU's kernels must agree on.
#pragma once

#include "math/operands.hpp"
#include "math/placement.hpp"
#include "math/random.hpp"
#include "math/weight_tile.hpp"

namespace freshet::cuda {

// Most kernels give each atom a warp, whose lanes take channels or edges.
constexpr int kWarp = 32, kBlockWarps = 4, kBlockThreads = kWarp * kBlockWarps;
constexpr int kScanThreads = 1024, kSumWarps = 16, kCopyThreads = 512;

// The rows of a tile that one warp holds. See blocks/tile.hpp.
constexpr int kFragmentRows = 16;

// The rows and columns of a linear map that four warps compute. A run of atoms of one species is no longer.
constexpr int kMapRows = 64, kMapColumns = 64;
// The slices of a tiled map's weights that a block holds in shared memory at once.
constexpr int kMapStages = 3;

// The warps of a spread map's block. See spread_map.hpp.
constexpr int kSpreadWarps = 8;

// How many of them share the slices of the same columns.
FRESHET_INLINE int spread_ways(int slices) {
  int ways = 1;
  while (ways < slices && ways < kSpreadWarps) ways *= 2;
  return ways;
}

// The left or the right half of a WeightTile.
struct alignas(16) WeightPanel {
  unsigned short parts[8][2][4][8][8];
  float row_scales[kWeightTileSide], column_scales[kWarp];
};

// The warps among which a kernel on values of edges divides a receiver's edges, if it can.
constexpr int kEdgeShares = 4;

// Weights are at `shared`, or at that plus the species times `per_species`.
struct MapWeights {
  Offset shared, per_species;
};

// `depth` of the channels of an input block. With none, it is a bias.
struct alignas(16) MapSource {
  int offset, channels, depth;
  MapWeights weights;
};

// Some columns of an output block. A range of atoms has a row for each of their components, and a job takes one part of
// those rows: in a plain map a component, and in a tiled one as many consecutive rows as its block has.
struct alignas(16) MapJob {
  int offset, columns, channels, components, part;
  int first_source, sources, biases;  // the biases are the first sources
  int column;                         // its first, within the output block
};

struct MapTables {
  const Run* runs;  // null if the ranges are consecutive rows of the tile
  const MapJob* jobs;
  const MapSource* sources;
  int job_count;
  bool on_edges;
};

// The blocks of wide_map.hpp and weighted_rotation.hpp have two groups of four warps that work, and one that supplies
// them. Those of radial_network.hpp are as large.
constexpr int kHopperWorkers = 2 * kBlockThreads, kHopperThreads = kHopperWorkers + kBlockThreads;
// The shared memory of a weighted rotation's block.
constexpr int kRotationBytes = 179 << 10;

// The rows that a group of a wide map's warps multiplies at once, and a block's shared memory. See wide_map.hpp.
constexpr int kWideRows = 64, kWideMapBytes = 227 << 10;

// Offsets are in float32.
struct alignas(16) WideJob {
  int output_offset, weights, first_slice, slices;
};

struct WideTables {
  const WideJob* jobs;
  const int* channels;  // where each slice starts in a row of the inputs
  unsigned* drawn;      // counts the tasks, and is zero between kernels
  int job_count, scales;
};

// CUtensorMap, which describes a matrix to the copy engine.
struct alignas(64) TensorMap {
  unsigned long long words[16];
};

struct ListBuild {
  const Grid* grids;
  const int* structure_of;
  int points, receivers;
  const double* positions;
  const int* species;
  Bin* bins;
  Offset* bucket_starts;
  int* members;
  // Of each receiver's neighbours, then their total, the most that one has, and one more than the index of an atom
  // that has too many, or 0.
  Offset* starts;
};

// A range of receivers in the list. Each has `stride` places in the tile's edge arrays.
struct ListTile {
  int first, count, stride;
  const Offset* starts;
  Neighbour* neighbours;
  Offset* edge_starts;
};

enum class HaloMode { pack, set, add };

// For `count` rows: those of `atoms`, or if that is null those from `first` on. `columns` is a Packing's.
template <class T>
struct HaloCopy {
  HaloMode mode;
  Rows<T> rows;
  const int* atoms;
  int first, count;
  const int* columns;
  int width, packed_width;
  T* packed;
};

// The parts of one array of results.
struct Sums {
  Word* overlap;  // 0, or one plus the first atom, shifted by 32, and the second; which is -1 for a Surplus
  double*
      total_virials;  // [structure][copy][6]: atoms add to different copies, so that they seldom wait for each other
  int virial_copies;
  double *energies, *forces, *virials;  // `virials` may be null
  Offset fine_parts;                    // if deterministic, how far on those of the forces and virials are
};

}  // namespace freshet::cuda
