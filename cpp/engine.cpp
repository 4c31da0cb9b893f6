#include "engine.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "model/elements.hpp"

namespace freshet {
namespace {

// Beyond this many Angstrom, float64 no longer resolves a bond.
constexpr double kMaxCoordinate = 1e12;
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

void check_coordinates(const double* vector, const char* what, int64_t index) {
  for (int a = 0; a < 3; ++a) {
    if (std::abs(vector[a]) < kMaxCoordinate) continue;
    fail(FRESHET_BAD_STRUCTURE, what, index, " is (", vector[0], ", ", vector[1], ", ", vector[2], "), which is ",
         std::isfinite(vector[a]) ? "too large" : "not finite",
         ". Check the input; if a run has blown up, start again with a shorter step.");
  }
}

void check_structure(const freshet_structure& structure) {
  if (structure.atoms < 0 || structure.atoms > (1 << 30)) {
    fail(FRESHET_BAD_STRUCTURE, "A structure can have 0 to ", 1 << 30, " atoms, not ", structure.atoms, ".");
  }
  for (int k = 0; k < 3; ++k) check_coordinates(structure.cell[k], "Cell vector ", k);
  for (int64_t i = 0; i < structure.atoms; ++i) {
    check_coordinates(structure.positions + 3 * i, "The position of atom ", i);
  }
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

}  // namespace

Engine::Engine(std::shared_ptr<const Model> model, const freshet_options& options)
    : model_(std::move(model)),
      backend_(make_backend(*model_, options)),
      description_(backend_->description()),
      geometry_(model_->cutoff) {}

freshet_engine_state Engine::inspect() const {
  return {description_.c_str(), backend_->threads(), list_builds_, int64_t(backend_->memory())};
}

void Engine::compute(const freshet_structure& structure, freshet_results& results, const Interrupt& interrupt) {
  check_structure(structure);
  results.energy = 0;
  std::fill_n(results.virial, 6, 0.0);
  if (structure.atoms == 0) return;
  try {
    try {
      evaluate(structure, results.virials != nullptr, interrupt);
    } catch (...) {
      numbers_.clear();
      throw;
    }
  } catch (const Overlap& overlap) {
    const auto [first, second] = std::minmax(order_[overlap.first], order_[overlap.second]);
    fail(FRESHET_BAD_STRUCTURE, "Atoms ", first, " and ", second,
         " are at the same place, perhaps through a periodic image. Remove or move one of them.");
  } catch (const Crowding& crowding) {
    fail(FRESHET_BAD_STRUCTURE, "Atom ", order_[crowding.atom], " has more than ", kMaxNeighbours,
         " neighbours within ", geometry_.grid().radius,
         " A. Check that the positions and the cell are in Angstrom, and that the cell has not collapsed.");
  } catch (const std::bad_alloc&) {
    backend_->release();
    fail(FRESHET_OUT_OF_MEMORY, "Out of memory for ", structure.atoms, " atoms on ", description_,
         ". Use fewer atoms, float32, or a device with more free memory.");
  }
  deliver(results);
}

void Engine::evaluate(const freshet_structure& structure, bool virials, const Interrupt& interrupt) {
  const size_t atoms = structure.atoms;
  const bool same_atoms = std::equal(numbers_.begin(), numbers_.end(), structure.numbers, structure.numbers + atoms);
  if (!same_atoms) {
    order_atoms(structure);
    backend_->set_atoms(composition_);
    numbers_.assign(structure.numbers, structure.numbers + atoms);
  }
  if (!same_atoms || !geometry_.follow(structure, order_)) {
    geometry_.reset(structure, order_);
    backend_->build_list(geometry_, interrupt);
    ++list_builds_;
  }
  output_.energies.assign(atoms, 0);
  output_.forces.assign(3 * atoms, 0);
  output_.virials.assign(virials ? 6 * atoms : 0, 0);
  output_.virial.fill(0);
  backend_->evaluate(geometry_, output_, interrupt);
}

void Engine::order_atoms(const freshet_structure& structure) {
  std::vector<int> element_of(kLastElement + 1, -1);
  for (size_t e = 0; e < model_->elements.size(); ++e) element_of[model_->elements[e]] = int(e);
  std::vector<int> starts(model_->elements.size() + 1);
  std::set<int> needed;
  for (int64_t i = 0; i < structure.atoms; ++i) {
    const int number = structure.numbers[i];
    if (number < 0 || number > kLastElement || element_of[number] < 0) fail_unknown_element(*model_, i, number);
    if (starts[element_of[number] + 1]++ == 0) needed.insert(element_of[number]);
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  composition_.elements = choose_elements(*model_, composition_.elements, needed);
  composition_.species.clear();
  for (size_t species = 0; species < composition_.elements.size(); ++species) {
    composition_.species.resize(starts[composition_.elements[species] + 1], int(species));
  }
  order_.resize(structure.atoms);
  for (int i = 0; i < structure.atoms; ++i) order_[starts[element_of[structure.numbers[i]]]++] = i;
}

void Engine::deliver(freshet_results& results) const {
  // Summed apart, so that the large offsets do not swallow the last digits of the rest.
  double interaction = 0;
  std::vector<int64_t> counts(composition_.elements.size());
  const auto offset = [&](size_t species) { return model_->offsets.values[composition_.elements[species]]; };
  for (size_t i = 0; i < order_.size(); ++i) {
    const size_t atom = order_[i];
    const double* force = &output_.forces[3 * i];
    if (!std::isfinite(output_.energies[i] + force[0] + force[1] + force[2])) {
      fail(FRESHET_BAD_STRUCTURE, "The model's energy or force at atom ", atom,
           " is not finite. Look for atoms that are far too close to each other near it.");
    }
    interaction += output_.energies[i];
    ++counts[composition_.species[i]];
    if (results.energies) results.energies[atom] = output_.energies[i] + offset(composition_.species[i]);
    if (results.forces) std::copy_n(force, 3, results.forces + 3 * atom);
    if (results.virials) std::copy_n(&output_.virials[6 * i], 6, results.virials + 6 * atom);
  }
  results.energy = interaction;
  for (size_t species = 0; species < counts.size(); ++species) results.energy += counts[species] * offset(species);
  std::copy(output_.virial.begin(), output_.virial.end(), results.virial);
}

}  // namespace freshet
