#pragma once

#include "backend.hpp"
#include "cuda/device.hpp"
#include "cuda/kernels/arguments.hpp"

namespace freshet::cuda {

// The neighbour list on the GPU, and the arrays for its edges.
template <class T>
class DeviceList {
 public:
  // The first `atoms` points receive. `positions` and `species` are on the device.
  // Returns whether any array that a step uses has moved.
  bool build(const Module& module, const Stream& stream, const Grid& grid, int points, int atoms,
             const double* positions, const int* species) {
    bins_.grow(points);
    members_.grow(points);
    bucket_starts_.grow(grid.buckets + 1);
    // The flag for crowding follows the total, so that one copy fetches both.
    bool moved = starts_.grow(atoms + 2);
    moved |= counts_.grow(atoms);
    stream.clear(bucket_starts_.data(), grid.buckets + 1);
    stream.clear(starts_.data(), atoms + 2);
    ListBuild build{grid,
                    points,
                    atoms,
                    positions,
                    species,
                    bins_.data(),
                    bucket_starts_.data(),
                    members_.data(),
                    starts_.data(),
                    nullptr,
                    nullptr,
                    starts_.data() + atoms + 1};
    const Extent by_thread{blocks_for(points, kBlockThreads)}, by_warp{blocks_for(atoms, kBlockWarps)};
    stream.launch(module["count_bins"], by_thread, kBlockThreads, build);
    stream.launch(module["running_sum"], {1}, kScanThreads, build.bucket_starts, grid.buckets + 1);
    stream.launch(module["fill_bins"], by_thread, kBlockThreads, build);
    stream.launch(module["count_neighbours"], by_warp, kBlockThreads, build);
    stream.launch(module["running_sum"], {1}, kScanThreads, build.starts, atoms + 1);
    Offset tail[2];
    stream.download(tail, build.starts + atoms, 2);
    stream.wait();
    const auto [total, crowded] = tail;
    if (crowded) throw Crowding{int(crowded - 1)};

    moved |= neighbours_.grow(total);
    moved |= senders_.grow(total);
    moved |= vectors_.grow(total);
    moved |= adjoints_.grow(total);
    static_assert(sizeof(RankedNeighbour) <= sizeof(Edge<T>));
    build.unsorted = reinterpret_cast<RankedNeighbour*>(adjoints_.data());
    build.neighbours = neighbours_.data();
    stream.launch(module["list_neighbours"], by_warp, kBlockThreads, build);
    return moved;
  }

  const Neighbour* neighbours() const { return neighbours_.data(); }
  Edges<T> edges() const {
    return {starts_.data(), counts_.data(), senders_.data(), vectors_.data(), adjoints_.data()};
  }

  size_t memory() const {
    return bins_.bytes() + members_.bytes() + counts_.bytes() + senders_.bytes() + bucket_starts_.bytes() +
           starts_.bytes() + neighbours_.bytes() + vectors_.bytes() + adjoints_.bytes();
  }

 private:
  DeviceArray<Bin> bins_;
  DeviceArray<int> members_, counts_, senders_;
  DeviceArray<Offset> bucket_starts_, starts_;
  DeviceArray<Neighbour> neighbours_;
  DeviceArray<Edge<T>> vectors_, adjoints_;
};

}  // namespace freshet::cuda
