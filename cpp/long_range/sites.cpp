#include "long_range/sites.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "math/coulomb_pairs.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

// With fewer, the sum over pairs is always the cheaper.
constexpr int kFewestOnPaddedMesh = 256;

int periodic_directions(const Box& box) { return int(std::count(box.periodic, box.periodic + 3, 1)); }
double length(const double* vector) { return std::sqrt(dot(vector, vector)); }

}  // namespace

void Sites::set_atoms(const Composition& composition) {
  own_starts_.assign(composition.structures + 1, 0);
  for (int atom = 0; atom < composition.owned; ++atom) ++own_starts_[composition.structure_of[atom] + 1];
  std::partial_sum(own_starts_.begin(), own_starts_.end(), own_starts_.begin());
  atoms.resize(composition.owned);
  structure_of.resize(composition.owned);
  starts_ = own_starts_;
  for (int atom = 0; atom < composition.owned; ++atom) {
    const int site = starts_[composition.structure_of[atom]]++;
    atoms[site] = atom;
    structure_of[site] = composition.structure_of[atom];
  }
}

bool Sites::is_open(int structure) const { return periodic_directions(boxes_[structure]) == 0; }

bool Sites::is_large_open(int structure) const { return count(structure) >= kFewestOnPaddedMesh && is_open(structure); }

bool Sites::has_large_open() const {
  for (int s = 0; s < structures(); ++s) {
    if (is_large_open(s)) return true;
  }
  return false;
}

void Sites::place(const Geometry& geometry, const AllGather& gather, bool for_device) {
  boxes_ = geometry.boxes();
  cells_.resize(boxes_.size());
  given_cells.assign(boxes_.size(), Cell{});
  for (int s = 0; s < structures(); ++s) {
    for (int k = 0; k < 3 && !is_open(s); ++k) {
      if (!geometry.grids()[s].periodic[k]) std::copy_n(boxes_[s].cell.row[k], 3, given_cells[s].row[k]);
    }
    cells_[s] = ReciprocalCell::cell_of(geometry.cell(s), given_cells[s]);
  }
  starts_ = own_starts_;
  first_own = 0;
  const auto needs_check = [](const Box& box) { return periodic_directions(box) % 3 != 0; };
  if (for_device && !gather && !has_large_open() && std::none_of(boxes_.begin(), boxes_.end(), needs_check)) return;
  take_positions(geometry.positions());
  if (gather) {
    const Gathered all = gather(positions.data(), positions.size());
    positions.assign(all.values, all.values + all.count);
    first_own = int(all.own / 3);
    starts_ = {0, int(all.count / 3)};
  }
  measure_extents();
}

void Sites::place(const std::vector<Grid>& grids, const double* of_atoms) {
  for (int s = 0; s < structures(); ++s) cells_[s] = ReciprocalCell::cell_of(grids[s].cell, given_cells[s]);
  if (!has_large_open()) return;
  take_positions(of_atoms);
  measure_extents();
}

void Sites::take_positions(const double* of_atoms) {
  positions.resize(3 * atoms.size());
  for (size_t site = 0; site < atoms.size(); ++site) {
    std::copy_n(of_atoms + 3 * size_t(atoms[site]), 3, &positions[3 * site]);
  }
}

void Sites::measure_extents() {
  extents_.resize(structures());
  for (int s = 0; s < structures(); ++s) {
    for (int a = 0; a < 3 && is_large_open(s); ++a) {
      const auto [lowest, highest] = coordinate_range(&positions[3 * size_t(first(s))], count(s), a);
      extents_[s][a] = highest - lowest;
    }
  }
}

std::array<double, 2> coordinate_range(const double* positions, int count, int axis) {
  double lowest = INFINITY, highest = -INFINITY;
  for (size_t i = 0; i < size_t(count); ++i) {
    lowest = std::min(lowest, positions[3 * i + axis]);
    highest = std::max(highest, positions[3 * i + axis]);
  }
  return {lowest, highest};
}

void Sites::check(const Coulomb& sum) const {
  for (int s = 0; s < structures(); ++s) {
    const Box& box = boxes_[s];
    if (periodic_directions(box) % 3 == 0 || count(s) == 0) continue;
    if (periodic_directions(box) == 1 && sum.corrects_slabs) {
      fail_structure(s, "The model's electrostatics are not defined for a wire, which is periodic in one direction. ",
                     "Make all three directions periodic, with vacuum around the wire.");
    }
    const auto& rows = box.cell.row;
    if (!(volume(box.cell) > 1e-10 * length(rows[0]) * length(rows[1]) * length(rows[2]))) {
      fail_structure(s, "The model's electrostatics repeat a slab or a wire along all three cell vectors, but this ",
                     "cell has no volume. Give it vacuum, for example with atoms.center(vacuum=10, axis=2).");
    }
    const ReciprocalCell lattice = ReciprocalCell::of(cells_[s]);
    for (int k = 0; k < 3; ++k) {
      if (box.periodic[k]) continue;
      double lowest = INFINITY, highest = -INFINITY;
      for (int site = starts_[s]; site < starts_[s + 1]; ++site) {
        const double fraction = lattice.fraction(&positions[3 * size_t(site)], k);
        lowest = std::min(lowest, fraction);
        highest = std::max(highest, fraction);
      }
      if (highest - lowest >= 1) {
        fail_structure(s, "The atoms reach further than cell vector ", k, " is long. It is not periodic, but the ",
                       "model's electrostatics repeat the atoms along it. Lengthen it, for example with ",
                       "atoms.center(vacuum=10, axis=", k, ").");
      }
      if (sum.corrects_slabs && (lowest < -1 || highest > 2)) {
        fail_structure(s, "The slab lies far outside its cell. The model's dipole correction depends on the height ",
                       "above the origin, so move the slab into the cell with atoms.center(axis=", k, ").");
      }
    }
  }
}

const std::vector<double>& boys_table() {
  static const std::vector<double> table = [] {
    std::vector<double> entries;
    for (int row = 0; row <= kBoysEnd * kBoysDensity; ++row) {
      const double t = double(row) / kBoysDensity;
      for (int n = 0; n < kBoysOrders; ++n) {
        double sum = 0, term = 1.0 / (2 * n + 1);
        for (int k = 1; term > 1e-17 * sum; ++k) sum += term, term *= 2 * t / (2 * (n + k) + 1);
        entries.push_back(sum * std::exp(-t));
      }
    }
    return entries;
  }();
  return table;
}

}  // namespace freshet
