#include "neighbours/host_list.hpp"

#include <algorithm>
#include <numeric>

namespace freshet {

template <class Visit>
void HostList::search(const Geometry& geometry, const Grid& grid, int receiver, Visit visit) const {
  const BinnedAtoms binned{geometry.positions(), bins_.data(), bucket_starts_.data(), members_.data()};
  for (int nearby = 0; nearby < grid.nearby_bins(); ++nearby) {
    search_bin(grid, binned, receiver, nearby, [&](Neighbour neighbour, double square) {
      visit(neighbour, square);
      return true;
    });
  }
}

void HostList::count(const Geometry& geometry, const Composition& composition, ThreadPool& pool,
                     const Interrupt& interrupt) {
  const auto grid_of = [&](int point) -> const Grid& { return geometry.grids()[composition.structure_of[point]]; };
  const int points = geometry.atoms();
  grow(bins_, points);
  grow(members_, points);
  bucket_starts_.assign(count_buckets(geometry.grids()) + 1, 0);
  for (int i = 0; i < points; ++i) {
    bins_[i] = grid_of(i).bin_of(geometry.positions() + 3 * size_t(i));
    ++bucket_starts_[grid_of(i).bucket_of(bins_[i])];
  }
  std::partial_sum(bucket_starts_.begin(), bucket_starts_.end(), bucket_starts_.begin());
  for (int i = points - 1; i >= 0; --i) members_[--bucket_starts_[grid_of(i).bucket_of(bins_[i])]] = i;

  starts_.assign(size_t(composition.owned) + 1, 0);
  pool.run_ranges(composition.owned, kReceiversPerTask, interrupt, [&](int begin, int end, int) {
    for (int receiver = begin; receiver < end; ++receiver) {
      int count = 0;
      search(geometry, grid_of(receiver), receiver, [&](Neighbour, double) {
        if (++count > kMaxNeighbours) throw Crowding{receiver};
      });
      starts_[receiver + 1] = count;
    }
  });
  most_ = int(*std::max_element(starts_.begin(), starts_.end()));
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

void HostList::fill(const Geometry& geometry, const Composition& composition, ThreadPool& pool,
                    const Interrupt& interrupt) {
  grow(neighbours_, size());
  grow(unsorted_, size_t(pool.size()) * kMaxNeighbours);
  pool.run_ranges(composition.owned, kReceiversPerTask, interrupt, [&](int begin, int end, int worker) {
    RankedNeighbour* const first = &unsorted_[size_t(worker) * kMaxNeighbours];
    for (int receiver = begin; receiver < end; ++receiver) {
      RankedNeighbour* last = first;
      const Grid& grid = geometry.grids()[composition.structure_of[receiver]];
      search(geometry, grid, receiver, [&](Neighbour neighbour, double square) {
        *last++ = RankedNeighbour::of(neighbour, composition.species[neighbour.atom], square, grid.radius);
      });
      std::sort(first, last);
      for (Offset n = starts_[receiver]; n < starts_[receiver + 1]; ++n) {
        neighbours_[n] = first[n - starts_[receiver]].neighbour;
      }
    }
  });
}

size_t HostList::index_bytes() const {
  return bytes_of(starts_) + bytes_of(bucket_starts_) + bytes_of(bins_) + bytes_of(members_);
}

size_t HostList::memory() const { return index_bytes() + bytes_of(neighbours_); }

}  // namespace freshet
