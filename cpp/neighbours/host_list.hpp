#pragma once

#include <climits>
#include <vector>

#include "math/edge.hpp"
#include "model/composition.hpp"
#include "neighbours/geometry.hpp"
#include "support/error.hpp"
#include "support/host_memory.hpp"
#include "support/thread_pool.hpp"

namespace freshet {

// The neighbour list on the host: for each receiver, the atoms within the cutoff plus the skin.
class HostList {
 public:
  // A build is a count and then a fill; size() is known in between.
  void count(const Geometry& geometry, const Composition& composition, ThreadPool& pool, const Interrupt& interrupt);
  void fill(const Geometry& geometry, const Composition& composition, ThreadPool& pool, const Interrupt& interrupt);
  void free_neighbours() { free_arrays(neighbours_); }

  const Offset* starts() const { return starts_.data(); }
  Offset size() const { return starts_.back(); }
  int most_neighbours() const { return most_; }
  size_t index_bytes() const;
  size_t memory() const;

  // Writes the receiver's edges that are within the cutoff now, and returns their number.
  template <class T>
  int find_edges(const Geometry& geometry, const Composition& composition, double cutoff, int receiver, int* senders,
                 Edge<T>* edges, int most_edges = INT_MAX) const {
    const Cell& cell = geometry.cell(composition.structure_of[receiver]);
    int count = 0;
    for (Offset n = starts_[receiver]; n < starts_[receiver + 1]; ++n) {
      double vector[3];
      const double square = edge_vector(cell, geometry.positions(), receiver, neighbours_[n], vector);
      if (square >= cutoff * cutoff) continue;
      if (square < kOverlapDistance * kOverlapDistance) throw Overlap{receiver, neighbours_[n].atom};
      senders[count] = composition.originals[neighbours_[n].atom];
      edges[count++] = make_edge<T>(vector, square);
    }
    if (count > most_edges) throw Surplus{receiver};
    return count;
  }

 private:
  static constexpr int kReceiversPerTask = 16;

  template <class Visit>
  void search(const Geometry& geometry, const Grid& grid, int receiver, Visit visit) const;

  std::vector<Offset> starts_{0}, bucket_starts_;
  std::vector<Bin> bins_;
  std::vector<int> members_;
  std::vector<RankedNeighbour> unsorted_;
  std::vector<Neighbour> neighbours_;
  int most_ = 0;
};

// Adds an edge's force and virial to the output.
inline void add_edge_force(const EdgeForce& edge, int structure, int receiver, int sender, Output& output) {
  for (int a = 0; a < 3; ++a) {
    output.forces[3 * size_t(receiver) + a] += edge.force[a];
    output.forces[3 * size_t(sender) + a] -= edge.force[a];
  }
  for (int v = 0; v < 6; ++v) output.total_virials[6 * size_t(structure) + v] += edge.virial[v];
  if (output.virials.empty()) return;
  for (int v = 0; v < 6; ++v) {
    output.virials[6 * size_t(receiver) + v] += edge.virial[v] / 2;
    output.virials[6 * size_t(sender) + v] += edge.virial[v] / 2;
  }
}

}  // namespace freshet
