#pragma once

#include <iterator>
#include <numeric>
#include <optional>

#include "neighbours/host_list.hpp"

namespace freshet {

// In Angstrom, from Cordero et al., Dalton Trans. 2008, 2832. Later elements take curium's.
inline double covalent_radius(int number) {
  static constexpr int kPicometres[] = {31,  28,  128, 96,  84,  76,  71,  66,  57,  58,  166, 141, 121, 111, 107, 105,
                                        102, 106, 203, 176, 170, 160, 153, 139, 139, 132, 126, 124, 132, 122, 122, 120,
                                        119, 120, 120, 116, 220, 195, 190, 175, 164, 154, 147, 146, 142, 139, 145, 144,
                                        142, 139, 139, 138, 139, 140, 244, 215, 207, 204, 203, 201, 199, 198, 198, 196,
                                        194, 192, 192, 189, 190, 187, 187, 175, 170, 162, 151, 144, 141, 136, 136, 132,
                                        145, 146, 148, 140, 150, 150, 260, 221, 215, 206, 200, 196, 190, 187, 180, 169};
  return kPicometres[std::clamp<int>(number, 1, std::size(kPicometres)) - 1] / 100.0;
}

struct AtomPair {
  int first, second;  // the same, for an atom and its own image
  Edge<double> edge;  // from the first to the second
  double ratio;       // of their distance to the sum of their covalent radii
};

// The pair with the least ratio, if that is below `limit`.
inline std::optional<AtomPair> closest_pair(const std::vector<int32_t>& numbers, const double* positions,
                                            const Box& box, double limit) {
  double cutoff = 0;
  for (const int number : numbers) cutoff = std::max(cutoff, 2 * limit * covalent_radius(number));
  Composition atoms;
  atoms.owned = atoms.rows = box.atoms;
  atoms.species = atoms.structure_of = atoms.originals = std::vector<int>(numbers.size());
  std::iota(atoms.originals.begin(), atoms.originals.end(), 0);
  Geometry geometry(cutoff);
  geometry.reset({positions, &box, 1}, atoms.originals, atoms.structure_of);
  ThreadPool this_thread(1);
  HostList list;
  list.count(geometry, atoms, this_thread, {});
  list.fill(geometry, atoms, this_thread, {});

  std::vector<int> senders(list.most_neighbours());
  std::vector<Edge<double>> edges(senders.size());
  std::optional<AtomPair> closest;
  for (int atom = 0; atom < box.atoms; ++atom) {
    const int count = list.find_edges(geometry, atoms, cutoff, atom, senders.data(), edges.data());
    for (int e = 0; e < count; ++e) {
      const double ratio = edges[e].length / (covalent_radius(numbers[atom]) + covalent_radius(numbers[senders[e]]));
      if (ratio < (closest ? closest->ratio : limit)) closest = {atom, senders[e], edges[e], ratio};
    }
  }
  return closest;
}

}  // namespace freshet
