#include "engine/dispersion_engine.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/evaluator.hpp"
#include "model/elements.hpp"

namespace freshet {
namespace {

// Beyond this, the cell's shortest basis is found again.
constexpr double kMostStrain = 0.1;

constexpr int kVoigtOfMatrix[9] = {0, 5, 4, 5, 1, 3, 4, 3, 2};

// The number of elements if it is not among them.
size_t index_of(const std::vector<int32_t>& elements, int number) {
  return std::find(elements.begin(), elements.end(), number) - elements.begin();
}

void check(const freshet_dispersion_domain& domain) {
  const freshet_structure& structure = domain.structure;
  check_size(structure.atoms);
  if (domain.owned < 0 || domain.owned > structure.atoms || (domain.owned < structure.atoms && !domain.broadcast)) {
    fail(FRESHET_BAD_ARGUMENT, "The domain is inconsistent: it owns too many atoms, or others have no owner.");
  }
  const auto is_sound = [](const double* x) { return std::abs(x[0]) + std::abs(x[1]) + std::abs(x[2]) < 1e12; };
  bool sound = std::all_of(structure.cell, structure.cell + 3, is_sound);
  for (int64_t atom = 0; atom < structure.atoms; ++atom) {
    sound &= is_sound(structure.positions + 3 * atom) || structure.numbers[atom] == FRESHET_NO_ATOM;
  }
  if (!sound) {
    fail(FRESHET_BAD_STRUCTURE, "A position or a cell vector is too large or not finite. Check the input; if a run ",
         "has blown up, start again with a shorter step.");
  }
}

void clear(freshet_domain_results& results, size_t atoms) {
  freshet_results& common = results.common;
  common.energy = 0;
  std::fill_n(common.virial, 6, 0.0);
  if (common.energies) std::fill_n(common.energies, atoms, 0.0);
  if (common.forces) std::fill_n(common.forces, 3 * atoms, 0.0);
  if (common.virials) std::fill_n(common.virials, 6 * atoms, 0.0);
  if (results.centroid_virials) std::fill_n(results.centroid_virials, 9 * atoms, 0.0);
}

}  // namespace

bool DispersionTerm::agrees_with(const DispersionTerm& other) const {
  const Dispersion &ours = tables, &theirs = other.tables;
  bool same = ours.zero_damping == theirs.zero_damping && ours.cutoff == theirs.cutoff &&
              ours.coordination_cutoff == theirs.coordination_cutoff;
  const size_t count = elements.size(), other_count = other.elements.size();
  for (size_t pair = 0; pair < count * count; ++pair) {
    const size_t i = index_of(other.elements, elements[pair / count]),
                 j = index_of(other.elements, elements[pair % count]);
    if (i == other_count || j == other_count) continue;
    same &= std::equal(ours.references.slice(pair / count), ours.references.slice(pair / count) + kReferences,
                       theirs.references.slice(i));
    for (const auto table : {&Dispersion::bonds, &Dispersion::c6, &Dispersion::weights, &Dispersion::radii}) {
      const size_t width = (ours.*table).values.size() / (count * count);
      const double* entries = &(ours.*table).values[pair * width];
      same &= std::equal(entries, entries + width, &(theirs.*table).values[(i * other_count + j) * width]);
    }
  }
  return same;
}

DispersionEngine::DispersionEngine(std::shared_ptr<const DispersionTerm> term, const freshet_options& options)
    : term_(std::move(term)),
      passes_(options.backend == FRESHET_CUDA ? make_cuda_dispersion(term_->tables, options)
                                              : make_d3(term_->tables, options)) {}

void DispersionEngine::compute(const freshet_dispersion_domain& domain, freshet_domain_results& results) {
  check(domain);
  const freshet_structure& structure = domain.structure;
  const bool ready =
      std::exchange(passes_ready_, false) && owned_ == domain.owned &&
      std::equal(numbers_.begin(), numbers_.end(), structure.numbers, structure.numbers + structure.atoms);
  if (!ready) order_atoms(domain);
  if (composition_.owned > 0) {
    if (!ready || !follow(structure)) wrap(structure);
    passes_->move(cell_, positions_.data());
  }
  clear(results, domain.owned);
  run(PairPass::coordination, values_);
  broadcast(domain, values_);
  run(PairPass::energy, values_);
  broadcast(domain, values_);
  if (results.centroid_virials) {
    finish_with_centroid_virials(domain, results);
  } else {
    run(PairPass::chain, values_);
    add_sums(results);
  }
  passes_ready_ = true;
}

// The owned atoms by element, and then the others by element.
void DispersionEngine::order_atoms(const freshet_dispersion_domain& domain) {
  numbers_.assign(domain.structure.numbers, domain.structure.numbers + domain.structure.atoms);
  owned_ = domain.owned;
  Composition& c = composition_ = {};
  std::vector<int> species_of(kLastElement + 1, -1);
  std::vector<std::vector<int>> groups[2];
  for (int atom = 0; atom < int(numbers_.size()); ++atom) {
    const int number = numbers_[atom];
    if (number == FRESHET_NO_ATOM) continue;
    if (number < 0 || number > kLastElement || species_of[number] < 0) {
      const size_t element = index_of(term_->elements, number);
      if (element == term_->elements.size() || term_->tables.reference_count(int(element)) == 0) {
        fail(FRESHET_BAD_STRUCTURE, "An atom is ", element_symbol(number),
             ", for which D3 has no parameters. Leave the dispersion out.");
      }
      species_of[number] = int(c.elements.size());
      c.elements.push_back(int(element));
      for (auto& by_species : groups) by_species.emplace_back();
    }
    groups[atom >= owned_][species_of[number]].push_back(atom);
    c.owned += atom < owned_;
  }
  order_.clear();
  for (const auto& by_species : groups) {
    for (size_t species = 0; species < by_species.size(); ++species) {
      order_.insert(order_.end(), by_species[species].begin(), by_species[species].end());
      c.species.resize(order_.size(), int(species));
    }
  }
  c.rows = int(order_.size());
  c.structure_of.assign(c.rows, 0);
  listings_.resize(c.rows);
  positions_.resize(3 * order_.size());
  values_.assign(c.rows, 0);
}

// Keeps each atom in the image that wrap() chose. False if that is due again.
bool DispersionEngine::follow(const freshet_structure& structure) {
  const Box box = Box::of(structure);
  if (!std::equal(box.periodic, box.periodic + 3, grid_.periodic)) return false;
  const Placement placement = Placement::of(grid_, box.cell);
  Cell strain = placement.deformation;
  add_scaled(strain, -1, identity());
  if (squared_norm(strain) > kMostStrain * kMostStrain) return false;
  cell_ = placement.cell;
  for (size_t i = 0; i < order_.size(); ++i) {
    const double moved = placement.place(listings_[i], structure.positions + 3 * size_t(order_[i]), &positions_[3 * i]);
    if (moved > DispersionPasses::kMostMoved * DispersionPasses::kMostMoved) return false;
  }
  return true;
}

void DispersionEngine::wrap(const freshet_structure& structure) {
  const Box box = Box::of(structure);
  std::vector<Grid> grids;
  make_grids(&box, 1, term_->model_cutoff, grids);
  grid_ = grids[0];
  cell_ = grid_.cell;
  for (size_t i = 0; i < order_.size(); ++i) {
    listings_[i] = Listing::of(grid_, structure.positions + 3 * size_t(order_[i]));
    std::copy_n(listings_[i].position, 3, &positions_[3 * i]);
  }
  passes_->set_atoms(composition_, grid_, positions_.data());
}

void DispersionEngine::run(PairPass pass, std::vector<double>& values) {
  if (composition_.owned > 0) passes_->run(pass, values.data());
}

void DispersionEngine::broadcast(const freshet_dispersion_domain& domain, std::vector<double>& values) {
  if (!domain.broadcast) return;
  callers_values_.resize(numbers_.size());
  for (int i = 0; i < composition_.owned; ++i) callers_values_[order_[i]] = values[i];
  if (domain.broadcast(domain.context, callers_values_.data()) != 0) {
    fail(FRESHET_INTERRUPTED, "The exchange between domains failed.");
  }
  for (int i = composition_.owned; i < composition_.rows; ++i) values[i] = callers_values_[order_[i]];
}

void DispersionEngine::take_sums() {
  if (composition_.owned > 0) passes_->take_sums(sums_);
}

void DispersionEngine::add_sums(freshet_domain_results& results) {
  take_sums();
  freshet_results& common = results.common;
  for (size_t i = 0; i < size_t(composition_.owned); ++i) {
    const size_t atom = order_[i];
    common.energy += sums_.energies[i];
    if (common.energies) common.energies[atom] += sums_.energies[i];
    if (common.forces) add_scaled(common.forces + 3 * atom, 1, &sums_.forces[3 * i]);
    for (int v = 0; v < 6; ++v) {
      common.virial[v] += sums_.virials[6 * i + v];
      if (common.virials) common.virials[6 * atom + v] += sums_.virials[6 * i + v];
    }
  }
}

// Adds the virials that were taken last, times `factor` and, if there are any, each atom's weight.
void DispersionEngine::add_to_centroid_virials(double* centroid_virials, double factor, const double* weights) const {
  for (size_t i = 0; i < size_t(composition_.owned); ++i) {
    for (int k = 0; k < 9; ++k) {
      centroid_virials[9 * size_t(order_[i]) + k] +=
          factor * (weights ? weights[i] : 1) * sums_.virials[6 * i + kVoigtOfMatrix[k]];
    }
  }
}

// Atom j changes the energy U_i of their pair, and any U_i through a coordination number n_k. Let A_k be dE/dn_k, and
// M_k the sum over i of (r_i - r_k) dU_i/dn_k. With d = r_k - r_j, and s the slope of their bond's count over |d|,
//   W_j = the pairs' virial + the sum over k of s (A_k d + M_j + M_k) (x) d.
// For any values v, a chain pass gives the sum of s (v_j + v_k) d as its force, and half of that (x) d as its virial.
void DispersionEngine::finish_with_centroid_virials(const freshet_dispersion_domain& domain,
                                                    freshet_domain_results& results) {
  double* centroid_virials = results.centroid_virials;
  add_sums(results);
  add_to_centroid_virials(centroid_virials, 1);
  run(PairPass::chain, values_);
  add_sums(results);
  add_to_centroid_virials(centroid_virials, 2);
  // That included A_j beside A_k.
  std::vector<double> values(composition_.rows, 1);
  run(PairPass::chain, values);
  take_sums();
  add_to_centroid_virials(centroid_virials, -1, values_.data());

  run(PairPass::moment, values);
  take_sums();
  const std::vector<double> moments = sums_.forces;
  for (int a = 0; a < 3; ++a) {
    for (size_t i = 0; i < size_t(composition_.owned); ++i) values[i] = moments[3 * i + a] / 2;
    broadcast(domain, values);
    run(PairPass::chain, values);
    take_sums();
    for (size_t i = 0; i < size_t(composition_.owned); ++i) {
      add_scaled(centroid_virials + 9 * size_t(order_[i]) + 3 * a, 1, &sums_.forces[3 * i]);
    }
  }
}

}  // namespace freshet
