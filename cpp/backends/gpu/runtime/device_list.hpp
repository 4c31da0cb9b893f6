#pragma once

#include <algorithm>
#include <utility>

#include "backends/backend.hpp"
#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/device.hpp"

namespace freshet::cuda {

// The neighbour list on the GPU. Only it is held for all atoms; edges and their adjoints exist for one tile at a time.
template <class T>
class DeviceList {
 public:
  // The first `atoms` points receive.
  void set_atoms(int points, int atoms) {
    build_.points = points;
    build_.receivers = atoms;
    stride_ = 0;
    borrowed_ = {};
    bins_.grow(points);
    members_.grow(points);
    counts_.grow(atoms);
    edge_starts_.grow(atoms);
    // The longest row and the flag for crowding follow the total, so that one copy fetches all three.
    starts_.grow(atoms + 3);
  }

  void set_grids(const Stream& stream, const std::vector<Grid>& grids) {
    stream.assign(grids_, grids);
    buckets_ = count_buckets(grids);
  }
  const Grid* grids() const { return grids_.data(); }

  // Counts the neighbours. The pointers are the device's. Returns whether allocate() is due.
  bool count(const Module& module, const Stream& stream, const int* structure_of, const double* positions,
             const int* species) {
    const int points = build_.points, atoms = build_.receivers;
    bucket_starts_.grow(buckets_ + 1);
    stream.clear(bucket_starts_.data(), buckets_ + 1);
    stream.clear(starts_.data(), atoms + 3);
    build_ = {grids(),      structure_of,          points,          atoms,         positions, species,
              bins_.data(), bucket_starts_.data(), members_.data(), starts_.data()};
    const Extent by_thread{blocks_for(points, kBlockThreads)};
    stream.launch(module["count_bins"], by_thread, kBlockThreads, build_);
    stream.launch(module["running_sum"], {1}, kScanThreads, build_.bucket_starts, buckets_ + 1);
    stream.launch(module["fill_bins"], by_thread, kBlockThreads, build_);
    stream.launch(module["count_neighbours"], {size_t(atoms)}, kBlockThreads, build_);
    stream.launch(module["running_sum"], {1}, kScanThreads, build_.starts, atoms + 1);
    Offset tail[3];
    stream.download(tail, build_.starts + atoms, 3);
    stream.wait();
    const auto [total, longest, crowded] = tail;
    if (crowded) throw Crowding{int(crowded - 1)};
    total_ = total;
    const bool outgrown = longest >= stride_;
    if (outgrown) stride_ = int(longest + longest / 4 + 8);
    return outgrown || total_ * sizeof(Neighbour) > neighbours_.bytes();
  }

  // Reads the owner's list, in place of count() and fill(). Returns whether allocate() is due.
  bool borrow(const DeviceList& owner) {
    const std::pair<Offset*, Neighbour*> arrays{owner.starts_.data(), owner.neighbours_.data()};
    const bool changed = arrays != borrowed_ || stride_ != owner.stride_;
    borrowed_ = arrays;
    stride_ = owner.stride_;
    total_ = 0;
    return changed;
  }

  int places_per_atom() const { return stride_; }

  // The most receivers in a tile. Then allocate() is due.
  void set_tile(int rows) { tile_rows_ = rows; }

  // What memory() will be after allocate(): for the tile, and for all atoms.
  size_t tile_bytes() const {
    return with_headroom(size_t(tile_rows_) * stride_) * (sizeof(int) + 2 * sizeof(Edge<T>));
  }
  size_t list_bytes() const { return index_bytes() + with_headroom(total_) * sizeof(Neighbour); }

  void allocate() {
    neighbours_.grow(total_);
    senders_.grow(size_t(tile_rows_) * stride_);
    vectors_.grow(size_t(tile_rows_) * stride_);
    adjoints_.grow(size_t(tile_rows_) * stride_);
  }

  void deallocate() { free_arrays(neighbours_, senders_, vectors_, adjoints_); }

  void fill(const Module& module, const Stream& stream) {
    static_assert(sizeof(RankedNeighbour) <= sizeof(Edge<T>), "the adjoints' array serves for sorting");
    for (int first = 0; first < build_.receivers; first += tile_rows_) {
      const int count = std::min(tile_rows_, build_.receivers - first);
      stream.launch(module["list_neighbours"], {size_t(count)}, kBlockThreads, build_, tile(first, count),
                    adjoints_.data());
    }
  }

  ListTile tile(int first, int count) const {
    if (borrowed_.first) return {first, count, stride_, borrowed_.first, borrowed_.second, edge_starts_.data()};
    return {first, count, stride_, starts_.data(), neighbours_.data(), edge_starts_.data()};
  }

  Edges<T> edges() const {
    return {edge_starts_.data(), counts_.data(), senders_.data(), vectors_.data(), adjoints_.data()};
  }

  size_t memory() const {
    return index_bytes() + neighbours_.bytes() + senders_.bytes() + vectors_.bytes() + adjoints_.bytes();
  }

 private:
  size_t index_bytes() const {
    return grids_.bytes() + bins_.bytes() + members_.bytes() + counts_.bytes() + bucket_starts_.bytes() +
           starts_.bytes() + edge_starts_.bytes();
  }

  ListBuild build_{};
  std::pair<Offset*, Neighbour*> borrowed_;
  size_t total_ = 0;
  int tile_rows_ = 0, stride_ = 0, buckets_ = 0;
  DeviceArray<Grid> grids_;
  DeviceArray<Bin> bins_;
  DeviceArray<int> members_, counts_, senders_;
  DeviceArray<Offset> bucket_starts_, starts_, edge_starts_;
  DeviceArray<Neighbour> neighbours_;
  DeviceArray<Edge<T>> vectors_, adjoints_;
};

}  // namespace freshet::cuda
