#include "long_range/sites.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "math/coulomb_mesh.hpp"
#include "math/coulomb_pairs.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

// More would not fit an int, nor any memory.
constexpr double kMostWaves = 1 << 30;

int periodic_directions(const Box& box) { return int(std::count(box.periodic, box.periodic + 3, 1)); }
double length(const double* vector) { return std::sqrt(dot(vector, vector)); }

// The spacing times the wave cutoff, at which no wave's nearest alias matters. An alias is weaker by the ratio of the
// two wave numbers to the power of the spline's order, and each derivative costs one such factor.
double mesh_resolution(const Coulomb& sum, bool float64) {
  const double tolerance = float64 ? 1e-10 : 2e-6, decay = sum.width * sum.wave_cutoff;
  const int power = spline_order(float64) - 1 - sum.degree;
  double resolution = 0.8 * kPi;
  for (double share = 1; share > 0.01; share *= 0.9) {
    const double ratio =
        std::pow(tolerance * std::exp(std::min(decay * decay * share * share / 2, 100.0)), 1.0 / power);
    resolution = std::min(resolution, 2 * kPi * ratio / (1 + ratio) / share);
  }
  return resolution;
}

// The next even number whose prime factors suit an FFT.
int mesh_size(double least) {
  for (int size = 2 * int(std::ceil(least / 2));; size += 2) {
    int rest = size;
    for (const int factor : {2, 3, 5, 7}) {
      while (rest % factor == 0) rest /= factor;
    }
    if (rest == 1) return size;
  }
}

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
  if (for_device && !gather && std::none_of(boxes_.begin(), boxes_.end(), needs_check)) return;
  positions.resize(3 * atoms.size());
  for (size_t site = 0; site < atoms.size(); ++site) {
    std::copy_n(geometry.positions() + 3 * size_t(atoms[site]), 3, &positions[3 * site]);
  }
  if (!gather) return;
  const Gathered all = gather(positions.data(), positions.size());
  positions.assign(all.values, all.values + all.count);
  first_own = int(all.own / 3);
  starts_ = {0, int(all.count / 3)};
}

void Sites::place(const std::vector<Grid>& grids) {
  for (int s = 0; s < structures(); ++s) cells_[s] = ReciprocalCell::cell_of(grids[s].cell, given_cells[s]);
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

void CoulombPlan::choose(const Coulomb& sum, const Sites& sites, const CoulombCosts& costs) {
  const int order = spline_order(costs.float64);
  const double resolution = mesh_resolution(sum, costs.float64);
  structures.clear();
  waves = 0;
  has_slabs = false;
  for (int s = 0; s < sites.structures(); ++s) {
    structures.push_back({sites.first(s), sites.count(s), CoulombMethod::pairs, {}, {}, -1, waves});
    CoulombStructure& structure = structures.back();
    if (sites.is_open(s) || structure.count == 0) continue;
    double box_size = 1;
    for (int k = 0; k < 3; ++k) {
      const double radians = sum.wave_cutoff * length(sites.cell(s).row[k]);
      const double bound = std::floor(radians * costs.growth * kWaveSlack / (2 * kPi));
      box_size *= (k < 2 ? 2 : 1) * bound + 1;
      if (!(box_size < kMostWaves && radians / resolution < kMostWaves)) {
        fail_structure(s, "The cell is too large for the model's sum over wave vectors. Check that it is in Angstrom, ",
                       "and turn the periodicity off for a molecule or a cluster.");
      }
      structure.bounds[k] = int(bound);
      structure.mesh[k] = mesh_size(std::max({radians / resolution, 2 * bound + 2, double(order)}));
      if (sum.corrects_slabs && !sites.box(s).periodic[k]) structure.slab_axis = k, has_slabs = true;
    }
    const double terms = structure.count * volume(sites.cell(s)) * std::pow(sum.wave_cutoff, 3) / (12 * kPi * kPi);
    const double mesh_cost = costs.mesh + costs.mesh_point * double(structure.mesh_points()) +
                             costs.spline_point * structure.count * order * order * order;
    structure.method = mesh_cost < terms ? CoulombMethod::mesh : CoulombMethod::waves;
    waves += structure.waves();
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
