#pragma once

#include <algorithm>
#include <vector>

#include "freshet.h"

namespace freshet_lammps {

// The per-atom values that a step needs besides the forces.
struct Wanted {
  bool energies, virials, centroid_virials;
};

// What the core gives for one model, and the arrays that it fills.
class Results {
 public:
  freshet_domain_results* prepare(size_t points, const Wanted& wanted) {
    view_.common.forces = room_if(true, forces_, 3 * points);
    view_.common.energies = room_if(wanted.energies, energies_, points);
    view_.common.virials = room_if(wanted.virials, virials_, 6 * points);
    view_.centroid_virials = room_if(wanted.centroid_virials, centroid_virials_, 9 * points);
    return &view_;
  }
  const freshet_domain_results& view() const { return view_; }
  double* forces() const { return view_.common.forces; }

 private:
  static double* room_if(bool wanted, std::vector<double>& values, size_t count) {
    if (!wanted) return nullptr;
    // Never null, because the core reads that as "not wanted", and all ranks must want the same.
    values.resize(std::max<size_t>(count, 1));
    return values.data();
  }

  freshet_domain_results view_{};
  std::vector<double> forces_, energies_, virials_, centroid_virials_;
};

}  // namespace freshet_lammps
