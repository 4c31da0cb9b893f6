// Finds the pairs of a cluster's atoms within a range so long that no list of them would fit in memory. Its block goes
// from images to regions, patches and sites, and keeps what is in range of the cluster's bounds. The order of the pairs
// depends only on the structure.
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"
#include "backends/gpu/kernels/dispersion_arguments.hpp"

namespace freshet::cuda {

// The bounds of all lanes' bounds.
FRESHET_INLINE Bounds warp_bounds(const Bounds& own) {
  Bounds all;
  for (int a = 0; a < 3; ++a) {
    double low = own.middle[a] - own.half[a], high = own.middle[a] + own.half[a];
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      low = fmin(low, __shfl_xor_sync(kAllLanes, low, distance));
      high = fmax(high, __shfl_xor_sync(kAllLanes, high, distance));
    }
    all.middle[a] = (high + low) / 2;
    all.half[a] = (high - low) / 2;
  }
  return all;
}

// A block takes one region. It copies the sites' positions, and sets the bounds.
extern "C" __global__ void bound_regions(const FarSearch search, const double* positions) {
  const ElementSites element = search.elements[search.element_of_region[blockIdx.x]];
  const int first = (blockIdx.x - element.first_region) * kFan, end = min(first + kFan, element.patches());
  for (int patch = first + warp_in_block(); patch < end; patch += kBlockWarps) {
    const int index = patch * kFan + lane(), site = element.first_site + min(index, element.sites - 1);
    Bounds point{};
    for (int a = 0; a < 3; ++a) {
      point.middle[a] = positions[3 * Offset(search.atoms[site]) + a];
      if (index < element.sites) search.positions[a * search.sites + site] = point.middle[a];
    }
    const Bounds bounds = warp_bounds(point);
    if (lane() == 0) search.patches[element.first_patch + patch] = bounds;
  }
  __syncthreads();
  if (warp_in_block() > 0) return;
  const Bounds bounds = warp_bounds(search.patches[element.first_patch + min(first + lane(), end - 1)]);
  if (lane() == 0) search.regions[blockIdx.x] = bounds;
}

// A region or patch of some image. Adding `shift` to a position in it gives that from the cluster's middle.
struct Lead {
  double shift[3];
  int index;  // within its element
};

struct FarSearchScratch {
  Bounds cluster;
  Cell cell;
  int first_image[3], images[3];
  Lead regions[kBlockThreads], patches[kBlockThreads];
  int kept[kBlockWarps];
};

// All threads of a block make and call it together.
class BlockSearch {
 public:
  // `position` is that of any of the cluster's atoms. Each warp has them all.
  FRESHET_INLINE BlockSearch(const FarSearch& search, const Cluster& cluster, const double* position, double range,
                             FarSearchScratch& scratch)
      : search_(search), scratch_(scratch), range_(range) {
    if (warp_in_block() == 0) {
      const Bounds bounds = warp_bounds({{position[0], position[1], position[2]}, {}});
      if (lane() == 0) choose_images(cluster, bounds);
    }
    __syncthreads();
  }

  FRESHET_INLINE const double* middle() const { return scratch_.cluster.middle; }

  // Calls visit(found, site, position from the middle) in whole warps. Lanes that have not found a site ignore it.
  template <class Visit>
  FRESHET_INLINE void for_each_site(const ElementSites& element, Visit visit) const {
    const int* images = scratch_.images;
    const unsigned regions = element.regions(), total = regions * images[0] * images[1] * images[2];
    for (unsigned first = 0; first < total; first += kBlockThreads) {
      const unsigned index = first + threadIdx.x;
      const Lead lead = region_of_image(index % regions, index / regions);
      const bool near = index < total && reaches(search_.regions[element.first_region + lead.index], lead);
      search_regions(element, keep(near, lead, scratch_.regions), visit);
    }
  }

 private:
  // Numbers the children of a list of leads, without a division for each.
  struct Children {
    int each;
    unsigned inverse;

    FRESHET_INLINE explicit Children(int in_element) : each(min(in_element, kFan)), inverse((1u << 20) / each + 1) {}
    FRESHET_INLINE Lead at(const Lead* leads, int index) const {
      const int parent = index * inverse >> 20;
      Lead child = leads[parent];
      child.index = child.index * kFan + index - parent * each;
      return child;
    }
  };

  FRESHET_INLINE void choose_images(const Cluster& cluster, const Bounds& bounds) const {
    scratch_.cluster = bounds;
    scratch_.cell = search_.cells[cluster.structure];
    const Cell normals = transpose(inverse(scratch_.cell));
    for (int k = 0; k < 3; ++k) {
      const double* normal = normals.row[k];
      double reach = (range_ + search_.overhang) * sqrt(dot(normal, normal));
      for (int a = 0; a < 3; ++a) reach += bounds.half[a] * fabs(normal[a]);
      const double fraction = dot(bounds.middle, normal);
      scratch_.first_image[k] = cluster.periodic[k] ? int(floor(fraction - reach)) : 0;
      scratch_.images[k] = cluster.periodic[k] ? int(floor(fraction + reach)) + 1 - scratch_.first_image[k] : 1;
    }
  }

  FRESHET_INLINE Lead region_of_image(int region, unsigned image) const {
    Lead lead{{-middle()[0], -middle()[1], -middle()[2]}, region};
    for (int k = 0; k < 3; ++k) {
      add_scaled(lead.shift, scratch_.first_image[k] + int(image % scratch_.images[k]), scratch_.cell.row[k]);
      image /= scratch_.images[k];
    }
    return lead;
  }

  FRESHET_INLINE bool reaches(const Bounds& bounds, const Lead& lead) const {
    double gap[3];
    for (int a = 0; a < 3; ++a) {
      gap[a] = fmax(fabs(bounds.middle[a] + lead.shift[a]) - bounds.half[a] - scratch_.cluster.half[a], 0.0);
    }
    return dot(gap, gap) <= range_ * range_;
  }

  // Puts the wanted leads of all threads into `leads`, in order, and returns their number.
  FRESHET_INLINE int keep(bool wanted, const Lead& lead, Lead* leads) const {
    const unsigned lanes = __ballot_sync(kAllLanes, wanted);
    if (lane() == 0) scratch_.kept[warp_in_block()] = __popc(lanes);
    __syncthreads();
    int place = lanes_before(lanes), count = 0;
    for (int warp = 0; warp < kBlockWarps; ++warp) {
      if (warp < warp_in_block()) place += scratch_.kept[warp];
      count += scratch_.kept[warp];
    }
    if (wanted) leads[place] = lead;
    __syncthreads();
    return count;
  }

  template <class Visit>
  FRESHET_INLINE void search_regions(const ElementSites& element, int count, Visit visit) const {
    const Children patches(element.patches());
    const int total = count * patches.each;
    for (int first = 0; first < total; first += kBlockThreads) {
      const int index = first + threadIdx.x;
      const Lead lead = patches.at(scratch_.regions, min(index, total - 1));
      const bool exists = index < total && lead.index < element.patches();
      const bool near = exists && reaches(search_.patches[element.first_patch + lead.index], lead);
      search_patches(element, keep(near, lead, scratch_.patches), visit);
    }
  }

  template <class Visit>
  FRESHET_INLINE void search_patches(const ElementSites& element, int count, Visit visit) const {
    const Children sites(element.sites);
    const int total = count * sites.each;
    const double* half = scratch_.cluster.half;
    const Real own[3] = {Real(half[0]), Real(half[1]), Real(half[2])}, limit = Real(range_ * range_);
    for (int first = warp_in_block() * kWarp; first < total; first += kBlockThreads) {
      const int index = first + lane();
      const Lead lead = sites.at(scratch_.patches, min(index, total - 1));
      const int site = element.first_site + min(lead.index, element.sites - 1);
      Real position[3], square = 0;
      FRESHET_UNROLL
      for (int a = 0; a < 3; ++a) {
        position[a] = Real(search_.positions[a * search_.sites + site] + lead.shift[a]);
        const Real gap = fmax(fabs(position[a]) - own[a], Real(0));
        square += gap * gap;
      }
      visit(index < total && lead.index < element.sites && square <= limit, site, position);
    }
  }

  const FarSearch& search_;
  FarSearchScratch& scratch_;
  double range_;
};

}  // namespace freshet::cuda
