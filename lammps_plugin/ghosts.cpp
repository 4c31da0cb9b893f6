#include "ghosts.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "atom.h"
#include "box.hpp"

namespace freshet_lammps {
namespace {

// The extent of the owned atoms along one direction.
class Extent {
 public:
  Extent(Vector normal, const LAMMPS_NS::Atom& atom) : normal_(normal) {
    for (double& part : normal_) part /= std::hypot(normal[0], normal[1], normal[2]);
    for (int i = 0; i < atom.nlocal; ++i) {
      low_ = std::min(low_, height(atom.x[i]));
      high_ = std::max(high_, height(atom.x[i]));
    }
  }
  double distance(const double* x) const { return std::max({low_ - height(x), height(x) - high_, 0.0}); }

 private:
  double height(const double* x) const { return normal_[0] * x[0] + normal_[1] * x[1] + normal_[2] * x[2]; }

  Vector normal_;
  double low_ = HUGE_VAL, high_ = -HUGE_VAL;
};

// LAMMPS's own map from IDs is optional. This is a flat hash table: std::unordered_map would slow a GPU's steps.
std::vector<int32_t> find_originals(const std::vector<int64_t>& ids, int owned) {
  int bits = 1;
  while ((size_t(1) << bits) < 2 * ids.size()) ++bits;
  std::vector<int32_t> table(size_t(1) << bits, -1), originals(ids.size());
  for (int p = 0; p < int(ids.size()); ++p) {
    size_t slot = uint64_t(ids[p]) * 0x9e3779b97f4a7c15 >> (64 - bits);
    while (table[slot] >= 0 && ids[table[slot]] != ids[p]) slot = (slot + 1) & (table.size() - 1);
    if (table[slot] < 0) table[slot] = p;
    originals[p] = p < owned ? p : table[slot];
  }
  return originals;
}

}  // namespace

Points classify_points(const LAMMPS_NS::Atom& atom, const LAMMPS_NS::Domain& domain, double reach, bool folds_images) {
  Points points;
  points.owned = atom.nlocal;
  points.ids.assign(atom.tag, atom.tag + atom.nlocal + atom.nghost);
  if (folds_images) {
    points.originals = find_originals(points.ids, points.owned);
  } else {
    points.originals.resize(points.count());
    std::iota(points.originals.begin(), points.originals.end(), 0);
  }
  points.in_reach.assign(points.owned, true);
  points.in_reach.resize(points.count(), false);

  const Extent x({1, 0, 0}, atom), y({0, 1, 0}, atom), z({0, 0, 1}, atom);
  const Box box(domain);
  const Extent a = box.triclinic ? Extent(box.normals[0], atom) : x,
               b = box.triclinic ? Extent(box.normals[1], atom) : y;
  for (int p = points.owned; p < points.count(); ++p) {
    const double* at = atom.x[p];
    const double dx = x.distance(at), dy = y.distance(at), dz = z.distance(at);
    if (dx * dx + dy * dy + dz * dz > reach * reach || a.distance(at) > reach || b.distance(at) > reach) continue;
    points.in_reach[p] = points.in_reach[points.originals[p]] = true;
  }
  return points;
}

}  // namespace freshet_lammps
