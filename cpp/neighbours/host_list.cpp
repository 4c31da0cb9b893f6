#include "neighbours/host_list.hpp"

#include <algorithm>
#include <numeric>

#include "host_memory.hpp"

namespace freshet {

void HostList::build(const Geometry& geometry, const Composition& composition, ThreadPool& pool,
                     const Interrupt& interrupt) {
  const Grid& grid = geometry.grid();
  const int atoms = geometry.atoms();
  std::vector<Bin> bins(atoms);
  std::vector<Offset> bucket_starts(grid.buckets + 1);
  std::vector<int> members(atoms);
  for (int i = 0; i < atoms; ++i) {
    bins[i] = grid.bin_of(geometry.positions() + 3 * size_t(i));
    ++bucket_starts[grid.bucket_of(bins[i])];
  }
  std::partial_sum(bucket_starts.begin(), bucket_starts.end(), bucket_starts.begin());
  for (int i = atoms - 1; i >= 0; --i) members[--bucket_starts[grid.bucket_of(bins[i])]] = i;
  const BinnedAtoms binned{geometry.positions(), bins.data(), bucket_starts.data(), members.data()};

  std::vector<std::vector<RankedNeighbour>> found(pool.size());
  const auto for_each_receiver = [&](auto use) {
    pool.run_ranges(composition.owned, 32, interrupt, [&](int begin, int end, int worker) {
      std::vector<RankedNeighbour> list = std::move(found[worker]);
      for (int receiver = begin; receiver < end; ++receiver) {
        list.clear();
        for (int nearby = 0; nearby < grid.nearby_bins(); ++nearby) {
          search_bin(grid, binned, receiver, nearby, [&](Neighbour neighbour, double square) {
            if (list.size() == kMaxNeighbours) throw Crowding{receiver};
            list.push_back(RankedNeighbour::of(neighbour, composition.species[neighbour.atom], square, grid.radius));
            return true;
          });
        }
        use(receiver, list);
      }
      found[worker] = std::move(list);
    });
  };

  starts_.assign(size_t(composition.owned) + 1, 0);
  for_each_receiver([&](int receiver, const auto& list) { starts_[receiver + 1] = Offset(list.size()); });
  most_ = int(*std::max_element(starts_.begin(), starts_.end()));
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  grow(neighbours_, size());
  for_each_receiver([&](int receiver, auto& list) {
    std::sort(list.begin(), list.end());
    for (size_t n = 0; n < list.size(); ++n) neighbours_[starts_[receiver] + n] = list[n].neighbour;
  });
}

size_t HostList::memory() const { return bytes_of(starts_) + bytes_of(neighbours_); }

}  // namespace freshet
