#include "evaluator.hpp"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "model/elements.hpp"
#include "plan/schedule.hpp"

namespace freshet {
namespace {

// Beyond this many Angstrom, float64 no longer resolves a bond.
constexpr double kMaxCoordinate = 1e12;
constexpr int kAtomsThatFitInCache = 500;
constexpr const char* kMemoryRemedy = "Use fewer atoms, float32, or a device with more free memory.";
// Tables for pairs of elements grow with the square of their number.
constexpr size_t kMaxElementsKeptWithPairTables = 10;

std::unique_ptr<Backend> make_backend(const Model& model, const freshet_options& options) {
  switch (options.backend) {
    case FRESHET_CPU:
      return make_cpu_backend(model, options);
    case FRESHET_CUDA:
      return make_cuda_backend(model, options);
    case FRESHET_REFERENCE:
      return make_reference_backend(model);
  }
  fail(FRESHET_BAD_ARGUMENT, "There is no back end number ", int(options.backend), ".");
}

bool is_sound(const double* vector) {
  return std::abs(vector[0]) + std::abs(vector[1]) + std::abs(vector[2]) < kMaxCoordinate;
}

[[noreturn]] void fail_coordinates(const double* vector, const char* what, int64_t index) {
  const bool finite = std::all_of(vector, vector + 3, [](double x) { return std::isfinite(x); });
  fail(FRESHET_BAD_STRUCTURE, what, index, " is (", vector[0], ", ", vector[1], ", ", vector[2], "), which is ",
       finite ? "too large" : "not finite",
       ". Check the input; if a run has blown up, start again with a shorter step.");
}

[[noreturn]] void fail_unknown_element(const Model& model, int64_t atom, int number) {
  std::string known;
  for (const int element : model.elements) known += (known.empty() ? "" : ", ") + element_symbol(element);
  fail(FRESHET_BAD_STRUCTURE, "Atom ", atom, " is ", element_symbol(number), ", which the model lacks. It has ", known,
       ". Use a model that covers this element.");
}

bool has_pair_tables(const Model& model) {
  return std::any_of(model.operators.begin(), model.operators.end(), [](const Operator& op) {
    const auto* convolve = std::get_if<Convolve>(&op);
    return convolve && convolve->radial.transform;
  });
}

// Earlier elements are kept, so that a loop over compositions seldom prepares the weights again.
std::vector<int> choose_elements(const Model& model, const std::vector<int>& earlier, const std::set<int>& needed) {
  std::set<int> all = needed;
  all.insert(earlier.begin(), earlier.end());
  const bool too_many = all.size() > std::max(earlier.size(), kMaxElementsKeptWithPairTables) && has_pair_tables(model);
  const std::set<int>& chosen = too_many ? needed : all;
  return {chosen.begin(), chosen.end()};
}

// A domain with no atoms of its own still relays its neighbours' rows.
void exchange_without_atoms(const Model& model, const Composition& composition, const Exchange& exchange) {
  const Program program = lower(model, {1, false, 1});
  const auto relay = [&](freshet_direction direction, int buffer) {
    const int width = program.packings[buffer / 2].width;
    std::vector<double> rows(size_t(composition.rows) * width);
    exchange(direction, rows.data(), width);
  };
  for (const Pass& pass : make_schedule(program, {false, false}, 0).passes) {
    for (const int buffer : pass.received) relay(FRESHET_FEATURES, buffer);
    for (const int buffer : pass.returned) relay(FRESHET_ADJOINTS, buffer);
  }
}

}  // namespace

Evaluator::Evaluator(std::shared_ptr<const Model> model, const freshet_options& options)
    : model_(std::move(model)),
      backend_(make_backend(*model_, options)),
      description_(backend_->description()),
      deterministic_(options.deterministic),
      geometry_(model_->cutoff) {}

freshet_engine_state Evaluator::inspect() const {
  return {description_.c_str(), backend_->threads(), list_builds_, int64_t(backend_->memory())};
}

void Evaluator::set_points(Points points) {
  points_ = std::move(points);
  backend_ready_ = false;
}

void Evaluator::evaluate(const freshet_structure& structure, Request request, freshet_results& results) {
  check(structure);
  try {
    run_backend(structure, std::move(request), results.virials != nullptr);
  } catch (const Overlap& overlap) {
    const auto labels = {label_of_ordered(overlap.first), label_of_ordered(overlap.second)};
    fail(FRESHET_BAD_STRUCTURE, "Atoms ", std::min(labels), " and ", std::max(labels),
         " are at the same place, perhaps through a periodic image. Remove or move one of them.");
  } catch (const Crowding& crowding) {
    fail(FRESHET_BAD_STRUCTURE, "Atom ", label_of_ordered(crowding.atom), " has more than ", kMaxNeighbours,
         " neighbours within ", geometry_.grid().radius,
         " A. Check that the positions and the cell are in Angstrom, and that the cell has not collapsed.");
  } catch (const Shortage& shortage) {
    backend_->release();
    fail(FRESHET_OUT_OF_MEMORY, "Out of memory for ", points_.owned, " atoms on ", description_, ": they need ",
         shortage.needed / 1'000'000, " MB, and ", shortage.available / 1'000'000, " MB are available. About ",
         int64_t(0.99 * shortage.share_that_fits * points_.owned), " atoms would fit. ", kMemoryRemedy);
  } catch (const std::bad_alloc&) {
    backend_->release();
    fail(FRESHET_OUT_OF_MEMORY, "Out of memory for ", points_.owned, " atoms on ", description_, ". ", kMemoryRemedy);
  }
  deliver(results);
}

void Evaluator::check(const freshet_structure& structure) const {
  for (int k = 0; k < 3; ++k) {
    if (!is_sound(structure.cell[k])) fail_coordinates(structure.cell[k], "Cell vector ", k);
  }
  for (int p = 0; p < int(points_.numbers.size()); ++p) {
    const double* position = structure.positions + 3 * size_t(p);
    if (!is_sound(position) && !points_.left_out(p))
      fail_coordinates(position, "The position of atom ", points_.label(p));
  }
}

void Evaluator::run_backend(const freshet_structure& structure, Request request, bool virials) {
  const bool ready = std::exchange(backend_ready_, false);
  if (!ready) order_points(structure);
  output_.energies.assign(composition_.owned, 0);
  output_.forces.assign(3 * size_t(composition_.rows), 0);
  output_.virials.assign(virials ? 6 * size_t(composition_.rows) : 0, 0);
  output_.virial.fill(0);
  if (composition_.owned == 0) {
    if (request.exchange) exchange_without_atoms(*model_, composition_, request.exchange);
    return;
  }
  if (!ready) backend_->set_atoms(composition_);
  // A list that is kept would tie the order of sums to the earlier calls.
  if (!ready || deterministic_ || !geometry_.follow(structure, order_)) {
    geometry_.reset(structure, order_);
    backend_->build_list(geometry_, request.interrupt);
    ++list_builds_;
  }
  if (request.seeds) {
    seeds_.resize(composition_.owned);
    for (int i = 0; i < composition_.owned; ++i) seeds_[i] = request.seeds[order_[i]];
    request.seeds = seeds_.data();
  }
  backend_->evaluate(geometry_, request, output_);
  backend_ready_ = true;
}

void Evaluator::order_points(const freshet_structure& structure) {
  std::vector<int> element_of(kLastElement + 1, -1);
  for (size_t e = 0; e < model_->elements.size(); ++e) element_of[model_->elements[e]] = int(e);
  // The owned atoms of each element, then the imports, then the other ghosts.
  std::vector<std::vector<int>> kinds(model_->elements.size() + 2);
  std::vector<int>&imports = kinds[kinds.size() - 2], &images = kinds.back();
  std::set<int> needed;
  for (int p = 0; p < int(points_.numbers.size()); ++p) {
    if (points_.left_out(p)) continue;
    const int number = points_.numbers[p];
    if (number < 0 || number > kLastElement || element_of[number] < 0) {
      fail_unknown_element(*model_, points_.label(p), number);
    }
    needed.insert(element_of[number]);
    (p < points_.owned ? kinds[element_of[number]] : points_.original(p) == p ? imports : images).push_back(p);
  }
  order_.clear();
  for (const std::vector<int>& kind : kinds) order_.insert(order_.end(), kind.begin(), kind.end());

  Composition& c = composition_;
  c.is_domain = !points_.labels.empty();
  c.rows = int(order_.size() - images.size());
  c.owned = c.rows - int(imports.size());
  c.elements = choose_elements(*model_, c.elements, needed);
  std::vector<int> species_of(kLastElement + 1), place(points_.numbers.size());
  for (size_t species = 0; species < c.elements.size(); ++species) {
    species_of[model_->elements[c.elements[species]]] = int(species);
  }
  c.species.resize(order_.size());
  c.originals.resize(order_.size());
  for (size_t i = 0; i < order_.size(); ++i) {
    place[order_[i]] = int(i);
    c.originals[i] = place[points_.original(order_[i])];
    c.species[i] = species_of[points_.numbers[points_.original(order_[i])]];
  }
  c.exports.clear();
  for (const int atom : points_.exports) c.exports.push_back(place[atom]);
  // A domain's caller keeps its atoms in order, and deterministic results must not depend on earlier positions.
  if (!c.is_domain && !deterministic_ && c.owned > kAtomsThatFitInCache) order_by_place(structure);
}

// Puts each species' atoms along a space-filling curve, so that those that run together read the same neighbours.
void Evaluator::order_by_place(const freshet_structure& structure) {
  geometry_.reset(structure, order_);
  std::vector<std::pair<uint64_t, int>> keys(order_.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    const Bin bin = geometry_.grid().bin_of(geometry_.positions() + 3 * i);
    uint64_t key = composition_.species[i];
    for (int bit = 9; bit >= 0; --bit) {
      for (const int along : bin.along) key = key << 1 | (unsigned(along) >> bit & 1);
    }
    keys[i] = {key, order_[i]};
  }
  std::sort(keys.begin(), keys.end());
  for (size_t i = 0; i < keys.size(); ++i) order_[i] = keys[i].second;
}

void Evaluator::deliver(freshet_results& results) const {
  const size_t count = points_.numbers.size();
  if (results.energies) std::fill_n(results.energies, count, 0.0);
  if (results.forces) std::fill_n(results.forces, 3 * count, 0.0);
  if (results.virials) std::fill_n(results.virials, 6 * count, 0.0);
  // Summed apart, so that the large offsets do not swallow the last digits of the rest.
  double interaction = 0;
  std::array<int64_t, kLastElement + 1> counts{};
  const auto offset = [&](size_t species) { return model_->offsets.values[composition_.elements[species]]; };
  for (int i = 0; i < composition_.rows; ++i) {
    const size_t point = order_[i];
    const bool owned = i < composition_.owned;
    const double *force = &output_.forces[3 * size_t(i)], energy = owned ? output_.energies[i] : 0;
    if (!std::isfinite(energy + force[0] + force[1] + force[2])) {
      fail(FRESHET_BAD_STRUCTURE, "The model's energy or force at atom ", label_of_ordered(i),
           " is not finite. Look for atoms that are far too close to each other near it.");
    }
    if (results.forces) std::copy_n(force, 3, results.forces + 3 * point);
    if (results.virials) std::copy_n(&output_.virials[6 * size_t(i)], 6, results.virials + 6 * point);
    if (!owned) continue;
    interaction += energy;
    ++counts[composition_.species[i]];
    if (results.energies) results.energies[point] = energy + offset(composition_.species[i]);
  }
  results.energy = interaction;
  for (size_t species = 0; species < composition_.elements.size(); ++species)
    results.energy += counts[species] * offset(species);
  std::copy(output_.virial.begin(), output_.virial.end(), results.virial);
}

}  // namespace freshet
