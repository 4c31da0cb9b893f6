#include "long_range/method_choice.hpp"

#include <algorithm>
#include <cmath>

#include "long_range/padded_mesh.hpp"
#include "math/coulomb_mesh.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

// More would not fit an int, nor any memory.
constexpr double kMostWaves = 1 << 30;
// A droplet needs a few thousand. This keeps a sparse structure's memory in proportion to its atoms.
constexpr double kMostPointsPerAtom = 8192;
// A mesh leaves out the softening of point charges. Up to this many widths, it is within float32's tolerances.
constexpr double kNegligibleSoftening = 2e-6;
// In float64 it shows. So structures that are small enough for other codes to check keep their pairs.
constexpr int kMostSoftenedAtoms = 1000;

// The spacing times the wave cutoff, at which no wave's nearest alias matters. An alias is weaker by the ratio of the
// two wave numbers to the power of the spline's order, and each derivative costs one such factor.
double mesh_resolution(const Coulomb& sum, double wave_cutoff, bool float64) {
  const double tolerance = float64 ? 1e-10 : 2e-6, decay = sum.width * wave_cutoff;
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

double spline_cost(const CoulombStructure& structure, const CoulombCosts& costs) {
  return costs.spline_point * structure.count * std::pow(spline_order(costs.float64), 3);
}

void choose_periodic(const Coulomb& sum, const Sites& sites, int s, const CoulombCosts& costs, double resolution,
                     CoulombStructure& structure) {
  double box_size = 1;
  for (int k = 0; k < 3; ++k) {
    const double* vector = sites.cell(s).row[k];
    const double radians = sum.wave_cutoff * std::sqrt(dot(vector, vector));
    const double bound = std::floor(radians * costs.growth * kWaveSlack / (2 * kPi));
    box_size *= (k < 2 ? 2 : 1) * bound + 1;
    if (!(box_size < kMostWaves && radians / resolution < kMostWaves)) {
      fail_structure(s, "The cell is too large for the model's sum over wave vectors. Check that it is in Angstrom, ",
                     "and turn the periodicity off for a molecule or a cluster.");
    }
    structure.bounds[k] = int(bound);
    structure.mesh[k] = mesh_size(std::max({radians / resolution, 2 * bound + 2, double(spline_order(costs.float64))}));
    if (sum.corrects_slabs && !sites.box(s).periodic[k]) structure.slab_axis = k;
  }
  const double terms = structure.count * volume(sites.cell(s)) * std::pow(sum.wave_cutoff, 3) / (12 * kPi * kPi);
  const double cost = costs.mesh + costs.mesh_point * double(structure.mesh_points()) + spline_cost(structure, costs);
  structure.method = cost < terms ? CoulombMethod::mesh : CoulombMethod::waves;
}

// Leaves the structure as it is, unless a mesh is cheaper than its pairs.
void choose_open(const Coulomb& sum, const std::array<double, 3>& extents, const CoulombCosts& costs,
                 CoulombStructure& structure) {
  if (sum.point_charges && sum.softening > kNegligibleSoftening * sum.width) return;
  if (sum.point_charges && costs.float64 && structure.count <= kMostSoftenedAtoms) return;
  const bool is_displaced = sum.point_charges && sum.degree > 0;
  const double reach = gaussian_reach(sum, costs.float64), wave_cutoff = reach / sum.width, count = structure.count;
  CoulombStructure padded = structure;
  padded.method = CoulombMethod::padded_mesh;
  padded.spacing = mesh_resolution(sum, wave_cutoff, costs.float64) / wave_cutoff;
  double points = 1;
  for (int k = 0; k < 3; ++k) {
    const double extent = extents[k] + costs.spread + (is_displaced ? sum.step : 0);
    const double least = 2 * (extent + reach * sum.width) / padded.spacing;
    if (!(least < std::min(kMostPointsPerAtom * count / points, kMostWaves / 2))) return;
    points *= padded.mesh[k] = mesh_size(least);
    padded.bounds[k] = int(wave_cutoff * padded.spacing * padded.mesh[k] / (2 * kPi));
  }
  // Two dipoles of point charges have 13 distances.
  const double pair = costs.pair * (is_displaced ? 13 : std::pow(3, sum.degree));
  const double cost = costs.mesh + costs.padded_point * points + (is_displaced ? 4 : 1) * spline_cost(padded, costs);
  if (!(cost < pair * count * count)) return;
  padded.gaussians = count_gaussians(sum, padded, costs.float64);
  structure = padded;
}

}  // namespace

void CoulombPlan::choose(const Coulomb& sum, const Sites& sites, const CoulombCosts& costs) {
  const double resolution = mesh_resolution(sum, sum.wave_cutoff, costs.float64);
  structures.clear();
  waves = 0;
  has_slabs = false;
  for (int s = 0; s < sites.structures(); ++s) {
    structures.push_back({sites.first(s), sites.count(s), CoulombMethod::pairs, {}, {}, -1, waves, 0, 0, 0});
    CoulombStructure& structure = structures.back();
    if (sites.is_large_open(s)) choose_open(sum, sites.extents(s), costs, structure);
    if (sites.is_open(s) || structure.count == 0) continue;
    choose_periodic(sum, sites, s, costs, resolution, structure);
    has_slabs |= structure.slab_axis >= 0;
    waves += structure.waves();
  }
}

std::vector<double> CoulombPlan::make_padded_kernels(const Coulomb& sum, bool float64) {
  std::vector<double> tables;
  for (CoulombStructure& structure : structures) {
    if (structure.method != CoulombMethod::padded_mesh) continue;
    structure.first_table = Offset(tables.size());
    append_padded_kernel(sum, structure, float64, tables);
  }
  return tables;
}

}  // namespace freshet
