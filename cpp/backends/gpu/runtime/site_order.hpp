#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "backends/backend.hpp"
#include "backends/gpu/kernels/dispersion_arguments.hpp"

namespace freshet::cuda {

// Puts atoms that lie close together into the same patches, regions and clusters; see FarSearch. Moving the atoms
// afterwards can slow the search, but never makes it miss a pair. A structure's order does not depend on the others.
class SiteOrder {
 public:
  std::vector<int> atoms, clustered, element_of_site, element_of_region;
  std::vector<Cluster> clusters;
  std::vector<ElementSites> elements;
  int patches = 0;

  SiteOrder(const Composition& composition, const double* positions, const std::vector<Grid>& grids)
      : points_(composition.rows) {
    std::vector<int> ends(composition.structures + 1);
    for (int atom = 0; atom < composition.rows; ++atom) ++ends[composition.structure_of[atom] + 1];
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    for (int atom = 0; atom < composition.rows; ++atom) {
      const double* position = positions + 3 * size_t(atom);
      points_[ends[composition.structure_of[atom]]++] = {{position[0], position[1], position[2]}, atom};
    }
    for (int s = 0, begin = 0; s < composition.structures; begin = ends[s++]) {
      if (begin == ends[s]) continue;
      const int first_element = int(elements.size());
      while (int(atoms.size()) < ends[s]) add_element(composition, ends[s]);
      // Other domains' atoms are only partners.
      const auto is_owned = [&](const Point& point) { return atoms[point.index] < composition.owned; };
      const auto first = points_.begin() + begin;
      const int owned = int(std::partition(first, points_.begin() + ends[s], is_owned) - first);
      const auto& [a, b, c] = grids[s].periodic;
      add_clusters({begin, owned, s, {a, b, c}, first_element, int(elements.size()) - first_element});
    }
    for (const Point& point : points_) clustered.push_back(point.index);
  }

 private:
  // More atoms share the cost of searching, but find more that is out of their own range.
  static constexpr int kClusterAtoms = 8;
  // In Angstrom. It also keeps positions from a cluster's middle precise in float32.
  static constexpr double kLongestCluster = 16;

  struct Point {
    double position[3];
    int index;  // of its atom, and once it has one, of its site
  };
  struct Side {
    int axis;
    double length;
  };

  Side longest_side(int first, int count) const {
    Point low = points_[first], high = low;
    for (int p = first; p < first + count; ++p) {
      for (int a = 0; a < 3; ++a) {
        low.position[a] = std::min(low.position[a], points_[p].position[a]);
        high.position[a] = std::max(high.position[a], points_[p].position[a]);
      }
    }
    add_scaled(high.position, -1, low.position);
    const double* longest = std::max_element(high.position, high.position + 3);
    return {int(longest - high.position), *longest};
  }

  // Cuts near the middle, after a multiple of `unit` points, and returns their number.
  int cut(int first, int count, int unit, int axis) {
    const int lower = (count + unit - 1) / unit / 2 * unit;
    const auto begin = points_.begin() + first;
    std::nth_element(begin, begin + lower, begin + count,
                     [axis](const Point& a, const Point& b) { return a.position[axis] < b.position[axis]; });
    return lower;
  }

  void sort_into_patches(int first, int count) {
    if (count <= kFan) return;
    const int lower = cut(first, count, count > kFan * kFan ? kFan * kFan : kFan, longest_side(first, count).axis);
    sort_into_patches(first, lower);
    sort_into_patches(first + lower, count - lower);
  }

  void add_element(const Composition& composition, int structure_end) {
    const int first = int(atoms.size()), species = composition.species[points_[first].index];
    int end = first;
    while (end < structure_end && composition.species[points_[end].index] == species) ++end;
    const ElementSites element{composition.elements[species], first, end - first, patches,
                               int(element_of_region.size())};
    sort_into_patches(first, element.sites);
    for (int site = first; site < end; ++site) atoms.push_back(std::exchange(points_[site].index, site));
    element_of_site.resize(end, element.element);
    element_of_region.insert(element_of_region.end(), element.regions(), int(elements.size()));
    patches += element.patches();
    elements.push_back(element);
  }

  void add_clusters(Cluster all) {
    const Side side = longest_side(all.first, all.count);
    if (all.count <= kClusterAtoms && !(side.length > kLongestCluster)) return clusters.push_back(all);
    Cluster lower = all;
    lower.count = cut(all.first, all.count, all.count > kClusterAtoms ? kClusterAtoms : 1, side.axis);
    all.first += lower.count;
    all.count -= lower.count;
    add_clusters(lower);
    add_clusters(all);
  }

  std::vector<Point> points_;
};

}  // namespace freshet::cuda
