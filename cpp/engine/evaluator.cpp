#include "engine/evaluator.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "engine/mixtures.hpp"
#include "model/elements.hpp"
#include "plan/schedule.hpp"

namespace freshet {
namespace {

// Beyond this many Angstrom, float64 no longer resolves a bond.
constexpr double kMaxCoordinate = 1e12;
constexpr int kAtomsThatFitInCache = 500;
constexpr const char* kMemoryRemedy = "Use fewer atoms, float32, or a device with more free memory.";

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

int64_t new_stamp() {
  static std::atomic<int64_t> latest;
  return ++latest;
}

bool is_sound(const double* vector) {
  return std::abs(vector[0]) + std::abs(vector[1]) + std::abs(vector[2]) < kMaxCoordinate;
}

[[noreturn]] void fail_coordinates(int structure, const double* vector, const char* what, int64_t index) {
  const bool finite = std::all_of(vector, vector + 3, [](double x) { return std::isfinite(x); });
  fail_structure(structure, what, index, " is (", vector[0], ", ", vector[1], ", ", vector[2], "), which is ",
                 finite ? "too large" : "not finite",
                 ". Check the input; if a run has blown up, start again with a shorter step.");
}

[[noreturn]] void fail_unknown_element(const Model& model, int structure, int64_t atom, int number) {
  std::string known;
  for (const int element : model.elements) known += (known.empty() ? "" : ", ") + element_symbol(element);
  fail_structure(structure, "Atom ", atom, " is ", element_symbol(number), ", which the model lacks. It has ", known,
                 ". Use a model that covers this element.");
}

// A domain with no atoms of its own still relays its neighbours' rows.
void exchange_without_atoms(const Model& model, const Composition& composition, const Request& request) {
  const Exchange& exchange = request.exchange;
  const Program program = lower(model, {1, false, 1});
  const auto relay = [&](freshet_direction direction, int buffer) {
    const int width = program.packings[buffer / 2].width;
    std::vector<double> rows(size_t(composition.rows) * width);
    exchange(direction, rows.data(), width);
  };
  if (model.has_coulomb_sums()) request.gather(nullptr, 0);  // of the positions
  for (const Pass& pass : make_schedule(program, {false, false}, 0).passes) {
    for (const int buffer : pass.received) relay(FRESHET_FEATURES, buffer);
    for (size_t i = 0; i < pass.summed_adjoints.size() + pass.summed_values.size(); ++i) request.gather(nullptr, 0);
    for (const int buffer : pass.returned) relay(FRESHET_ADJOINTS, buffer);
  }
}

}  // namespace

void check_size(int64_t atoms) {
  if (atoms < 0 || atoms > (1 << 30)) {
    fail(FRESHET_BAD_STRUCTURE, "One engine can hold 0 to ", 1 << 30, " atoms, not ", atoms, ".");
  }
}

Evaluator::Evaluator(std::shared_ptr<const Model> model, const freshet_options& options)
    : model_(std::move(model)),
      backend_(make_backend(*model_, options)),
      description_(backend_->description()),
      deterministic_(options.deterministic),
      element_of_(kLastElement + 1, -1),
      geometry_(model_->cutoff) {
  for (size_t e = 0; e < model_->elements.size(); ++e) element_of_[model_->elements[e]] = int(e);
  if (model_->dispersion && options.backend != FRESHET_CUDA) dispersion_ = make_d3(*model_->dispersion, options);
}

freshet_engine_state Evaluator::inspect() const {
  int64_t memory = int64_t(backend_->memory());
  for (const Evaluator& member : members_) memory += member.inspect().memory;
  return {description_.c_str(), backend_->threads(), list_builds_, memory};
}

double Evaluator::energy_offset(int number) const {
  double sum = model_->offsets.values[element_of_[number]];
  for (const Evaluator& member : members_) sum += member.energy_offset(number);
  return sum / double(members_.size() + 1);
}

void Evaluator::set_points(Points points) {
  points_ = std::move(points);
  backend_ready_ = is_evaluated_ = false;
  ++uses_;
}

void Evaluator::set_atoms(const int32_t* numbers, size_t count) {
  check_size(int64_t(count));
  if (!points_.labels.empty() ||
      !std::equal(points_.numbers.begin(), points_.numbers.end(), numbers, numbers + count)) {
    set_points({int(count), {numbers, numbers + count}, {}, {}, {}});
  }
}

Resident* Evaluator::lend_device() {
  // Exact sums are finished on the host.
  Resident* device = deterministic_ || composition_.owned == 0 ? nullptr : backend_->resident();
  if (device) backend_ready_ = false;
  return device;
}

int Evaluator::structure_of(int point) const {
  return int(std::upper_bound(firsts_.begin(), firsts_.end(), point) - firsts_.begin()) - 1;
}

int64_t Evaluator::label(int point) const {
  return points_.labels.empty() ? point - firsts_[structure_of(point)] : points_.labels[point];
}

void Evaluator::evaluate(const freshet_structure& structure, Request request, freshet_results& results) {
  Box box = Box::of(structure);
  box.atoms = int(points_.numbers.size());
  evaluate({structure.positions, &box, 1}, std::move(request), results.virials != nullptr);
  deliver(&results);
}

void Evaluator::evaluate(const Configuration& configuration, Request request, bool virials) {
  ++uses_;
  borrowed_ = {};
  is_evaluated_ = false;
  take_sizes(configuration);
  check_input(configuration);
  explain_failures([&] { run_backend(configuration, request, virials); });
  take_mean(*this, request.interrupt, virials);
}

void Evaluator::take_mean(const Evaluator& leader, const Interrupt& interrupt, bool virials) {
  if (!is_mean()) return;
  for (Evaluator& member : members_) member.follow(leader, interrupt, virials);
  for (const auto array : {&Output::energies, &Output::forces, &Output::virials, &Output::total_virials}) {
    for (size_t i = 0; i < (output_.*array).size(); ++i) {
      double& value = (output_.*array)[i];
      for (const Evaluator& member : members_) value += (member.output_.*array)[i];
      value /= double(members_.size() + 1);
    }
  }
}

void Evaluator::follow(const Evaluator& leader, const Interrupt& interrupt, bool virials) {
  ++uses_;
  backend_ready_ = false;
  Stamps held = std::exchange(borrowed_, {});
  if ((model_->charge_and_spin() && states_ != leader.states_) || backend_->tables_are_due()) held = {};
  states_ = leader.states_;
  whole_counts_.clear();
  explain_failures([&] {
    if (held.order != leader.own_.order) take_order(leader);
    clear_output(virials);
    if (composition_.owned == 0) return;
    if (held.order != leader.own_.order) hand_over_atoms(interrupt);
    if (held.list != leader.own_.list) backend_->borrow_list(*leader.backend_);
    compute(leader.geometry_, {interrupt, nullptr, nullptr});
  });
  borrowed_ = leader.own_;
  take_mean(leader, interrupt, virials);
}

template <class Work>
void Evaluator::explain_failures(Work work) {
  is_evaluated_ = false;
  try {
    work();
  } catch (const Overlap& overlap) {
    const auto labels = {label(order_[overlap.first]), label(order_[overlap.second])};
    fail_structure(composition_.structure_of[overlap.first], "Atoms ", std::min(labels), " and ", std::max(labels),
                   " are at the same place, perhaps through a periodic image. Remove or move one of them.");
  } catch (const Crowding& crowding) {
    fail_structure(composition_.structure_of[crowding.atom], "Atom ", label(order_[crowding.atom]), " has more than ",
                   kMaxNeighbours, " neighbours within ", model_->cutoff + kSkin,
                   " A. Check that the positions and the cell are in Angstrom, and that the cell has not collapsed.");
  } catch (const Surplus& surplus) {
    fail_structure(composition_.structure_of[surplus.atom], "Atom ", label(order_[surplus.atom]), " has more than ",
                   model_->most_neighbours, " neighbours within ", model_->cutoff,
                   " A. The model's own package would leave out the farthest (max_neighbors), which Freshet does not. ",
                   "Check that the cell has not collapsed, or use that package for so dense a structure.");
  } catch (const Shortage& shortage) {
    backend_->release();
    const auto fit = int64_t(0.99 * shortage.share_that_fits * points_.owned);
    throw OutOfMemory(fit, text("Out of memory for ", points_.owned, " atoms on ", description_, ": they need ",
                                shortage.needed / 1'000'000, " MB, and ", shortage.available / 1'000'000,
                                " MB are available. About ", fit, " atoms would fit. ", kMemoryRemedy));
  } catch (const TableShortage& shortage) {
    throw OutOfMemory(points_.owned / 2,
                      text("Out of memory on ", description_, ": the radial tables for ", shortage.pairs,
                           " pairs of elements need at least ", shortage.needed / 1'000'000, " MB, and ",
                           shortage.available / 1'000'000, " MB are available. ",
                           "Use fewer elements in one structure, float32, or a device with more free memory."));
  } catch (const std::bad_alloc&) {
    backend_->release();
    throw OutOfMemory(points_.owned / 2,
                      text("Out of memory for ", points_.owned, " atoms on ", description_, ". ", kMemoryRemedy));
  }
  check_output();
  is_evaluated_ = true;
}

void Evaluator::take_sizes(const Configuration& configuration) {
  backend_ready_ &= int(firsts_.size()) == configuration.structures + 1;
  firsts_.resize(configuration.structures + 1);
  states_.resize(configuration.structures);
  const bool reads_state = model_->charge_and_spin();
  for (int s = 0; s < configuration.structures; ++s) {
    const int end = firsts_[s] + configuration.boxes[s].atoms;
    backend_ready_ &= std::exchange(firsts_[s + 1], end) == end;
    const State& state = configuration.boxes[s].state;
    backend_ready_ &= std::exchange(states_[s], state) == state || !reads_state;
  }
}

void Evaluator::check_input(const Configuration& configuration) const {
  for (int s = 0; s < configuration.structures; ++s) {
    const Box& box = configuration.boxes[s];
    const bool is_open = !box.periodic[0] && !box.periodic[1] && !box.periodic[2];
    if (!model_->takes_lone_atoms && box.atoms == 1 && is_open && points_.labels.empty()) {
      fail_structure(s, "The structure is a lone atom, on which the model was not trained. Its own package takes that ",
                     "energy from a table of DFT results. Use that table, or a model that supports single atoms.");
    }
    for (int k = 0; k < 3; ++k) {
      const double* vector = configuration.boxes[s].cell.row[k];
      if (!is_sound(vector)) fail_coordinates(s, vector, "Cell vector ", k);
    }
    for (int p = firsts_[s]; p < firsts_[s + 1]; ++p) {
      const double* position = configuration.positions + 3 * size_t(p);
      if (!is_sound(position) && !points_.left_out(p)) fail_coordinates(s, position, "The position of atom ", label(p));
    }
  }
}

void Evaluator::check_output() const {
  for (int i = 0; i < composition_.rows; ++i) {
    const double *force = &output_.forces[3 * size_t(i)], energy = i < composition_.owned ? output_.energies[i] : 0;
    if (!std::isfinite(energy + force[0] + force[1] + force[2])) {
      fail_structure(composition_.structure_of[i], "The model's energy or force at atom ", label(order_[i]),
                     " is not finite. Look for atoms that are far too close to each other near it.");
    }
  }
}

void Evaluator::embed_states() {
  composition_.state_rows.clear();
  composition_.state_of.clear();
  const ChargeAndSpin* op = model_->charge_and_spin();
  std::map<std::pair<double, double>, int> rows;
  for (int s = 0; op && s < composition_.structures; ++s) {
    const State state = op->checked(states_[s].given ? states_[s] : model_->default_state, s);
    const auto [row, is_new] = rows.try_emplace({state.charge, state.spin}, int(rows.size()));
    if (is_new) composition_.state_rows.push_back(op->row(state));
    composition_.state_of.push_back(row->second);
  }
}

// Any domain's atoms may have changed since the last call. Returns whether the counts are the same.
bool Evaluator::count_whole_system(const Request& request) {
  std::vector<double> counts;
  const bool is_domain = request.exchange || !points_.labels.empty();  // one in a vacuum has no points
  if (model_->routing && is_domain && system_ && system_->gather) {
    counts.resize(model_->elements.size());
    for (int p = 0; p < points_.owned; ++p) {
      const int number = points_.numbers[p];
      if (number >= 0 && number <= kLastElement && element_of_[number] >= 0) ++counts[element_of_[number]];
    }
    const Gathered all = system_->gather(counts.data(), counts.size());
    counts.assign(counts.size(), 0);
    for (size_t i = 0; i < all.count; ++i) counts[i % counts.size()] += all.values[i];
  }
  return std::exchange(whole_counts_, counts) == counts;
}

void Evaluator::hand_over_atoms(const Interrupt& interrupt) {
  embed_states();
  choose_mixtures(*model_, whole_counts_, composition_);
  const bool holds_any = backend_->memory() > 0;
  try {
    backend_->set_atoms(composition_, interrupt);
  } catch (const std::bad_alloc&) {
    if (!holds_any) throw;
    // What earlier structures left may have been in the way.
    backend_->release();
    backend_->set_atoms(composition_, interrupt);
  }
}

void Evaluator::clear_output(bool virials) {
  if (virials && model_->has_coulomb_sums()) {
    fail(FRESHET_BAD_MODEL,
         "The model's electrostatics reach through the whole structure, so an atom has no stress or ",
         "virial of its own. Use the total stress, which includes them.");
  }
  output_.energies.assign(composition_.owned, 0);
  output_.forces.assign(3 * size_t(composition_.rows), 0);
  output_.virials.assign(virials ? 6 * size_t(composition_.rows) : 0, 0);
  output_.total_virials.assign(6 * size_t(composition_.structures), 0);
}

void Evaluator::run_backend(const Configuration& configuration, Request request, bool virials) {
  bool ready = std::exchange(backend_ready_, false) && !backend_->tables_are_due();
  ready &= count_whole_system(request);
  if (!ready) order_points(configuration);
  clear_output(virials);
  if (request.exchange && system_ && model_->sums_over_structures()) request.gather = system_->gather;
  geometry_.set_boxes(composition_.is_domain && system_ ? &system_->box : configuration.boxes,
                      configuration.structures);
  if (composition_.owned == 0) {
    if (request.exchange) exchange_without_atoms(*model_, composition_, request);
    return;
  }
  if (!ready) hand_over_atoms(request.interrupt);
  // A list that is kept would tie the order of sums to the earlier calls.
  if (!ready || deterministic_ || !geometry_.follow(configuration, order_, composition_.structure_of)) {
    geometry_.reset(configuration, order_, composition_.structure_of);
    backend_->build_list(geometry_, request.interrupt);
    ++list_builds_;
    own_.list = new_stamp();
  }
  if (request.seeds) {
    const size_t width = model_->energy_components();
    seeds_.resize(composition_.owned * width);
    for (int i = 0; i < composition_.owned; ++i)
      std::copy_n(request.seeds + order_[i] * width, width, &seeds_[i * width]);
    request.seeds = seeds_.data();
  }
  compute(geometry_, request);
  backend_ready_ = true;
}

void Evaluator::compute(const Geometry& geometry, const Request& request) {
  backend_->evaluate(geometry, request, output_);
  if (dispersion_) dispersion_->add(geometry, composition_, request.interrupt, output_);
}

// In rising order.
std::vector<int> Evaluator::needed_elements() const {
  std::vector<char> needed(model_->elements.size());
  for (int p = 0; p < int(points_.numbers.size()); ++p) {
    if (points_.left_out(p)) continue;
    const int number = points_.numbers[p];
    if (number < 0 || number > kLastElement || element_of_[number] < 0) {
      fail_unknown_element(*model_, structure_of(p), label(p), number);
    }
    if (model_->dispersion && model_->dispersion->reference_count(element_of_[number]) == 0) {
      fail_structure(structure_of(p), "Atom ", label(p), " is ", element_symbol(number),
                     ", for which D3 has no parameters. Leave the dispersion out.");
    }
    needed[element_of_[number]] = true;
  }
  std::vector<int> elements;
  for (size_t element = 0; element < needed.size(); ++element) {
    if (needed[element]) elements.push_back(int(element));
  }
  return elements;
}

// The models may list their elements in different orders, and the leader's decides that of the species.
void Evaluator::take_order(const Evaluator& leader) {
  points_ = leader.points_;
  firsts_ = leader.firsts_;
  order_ = leader.order_;
  std::vector<int> elements = needed_elements();
  const auto rank = [&](int element) { return leader.element_of_[model_->elements[element]]; };
  std::stable_sort(elements.begin(), elements.end(), [&](int a, int b) { return rank(a) < rank(b); });
  std::vector<int> species_of(kLastElement + 1);
  for (size_t s = 0; s < elements.size(); ++s) species_of[model_->elements[elements[s]]] = int(s);
  composition_ = leader.composition_;
  composition_.elements = std::move(elements);
  for (size_t i = 0; i < order_.size(); ++i) composition_.species[i] = species_of[points_.numbers[order_[i]]];
}

void Evaluator::order_points(const Configuration& configuration) {
  std::vector<int> elements = needed_elements();
  own_.order = new_stamp();
  // The owned atoms of each element, then the imports, then the other ghosts.
  const int points = int(points_.numbers.size()), inner = int(model_->elements.size());
  const int imports = 2 * inner, images = imports + 1;
  std::vector<char> is_inner(points_.owned, true);
  for (const int atom : points_.exports) is_inner[atom] = !points_.exports_first;
  const auto kind_of = [&](int p) {
    if (p < points_.owned) return is_inner[p] * inner + element_of_[points_.numbers[p]];
    return points_.original(p) == p ? imports : images;
  };
  std::vector<int> starts(images + 2);
  for (int p = 0; p < points; ++p) {
    if (!points_.left_out(p)) ++starts[kind_of(p) + 1];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());

  Composition& c = composition_;
  c.is_domain = !points_.labels.empty();
  c.structures = configuration.structures;
  c.owned = starts[imports];
  c.boundary = starts[inner] < c.owned ? starts[inner] : 0;
  c.rows = starts[images];
  c.elements = std::move(elements);
  for (std::vector<int>* array : {&order_, &c.species, &c.originals, &c.structure_of}) array->resize(starts.back());
  for (int s = 0; s < c.structures; ++s) {
    for (int p = firsts_[s]; p < firsts_[s + 1]; ++p) {
      if (points_.left_out(p)) continue;
      const int i = starts[kind_of(p)]++;
      order_[i] = p;
      c.structure_of[i] = s;
    }
  }
  std::vector<int> species_of(kLastElement + 1), place(points);
  for (size_t species = 0; species < c.elements.size(); ++species) {
    species_of[model_->elements[c.elements[species]]] = int(species);
  }
  for (size_t i = 0; i < order_.size(); ++i) {
    place[order_[i]] = int(i);
    c.originals[i] = place[points_.original(order_[i])];
    c.species[i] = species_of[points_.numbers[points_.original(order_[i])]];
  }
  c.exports.clear();
  for (const int atom : points_.exports) c.exports.push_back(place[atom]);
  // A domain's caller keeps its atoms in order, and deterministic results must not depend on earlier positions.
  if (!c.is_domain && !deterministic_ && c.structures == 1 && c.owned > kAtomsThatFitInCache)
    order_by_place(configuration);
}

// Puts each species' atoms along a space-filling curve, so that those that run together read the same neighbours.
void Evaluator::order_by_place(const Configuration& configuration) {
  geometry_.reset(configuration, order_, composition_.structure_of);
  std::vector<std::pair<uint64_t, int>> keys(order_.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    const Bin bin = geometry_.grids()[0].bin_of(geometry_.positions() + 3 * i);
    uint64_t key = composition_.species[i];
    for (int bit = 9; bit >= 0; --bit) {
      for (const int along : bin.along) key = key << 1 | (unsigned(along) >> bit & 1);
    }
    keys[i] = {key, order_[i]};
  }
  std::sort(keys.begin(), keys.end());
  for (size_t i = 0; i < keys.size(); ++i) order_[i] = keys[i].second;
}

void Evaluator::read_output(std::string_view name, int64_t atoms, double* rows) {
  const NamedOutput* output = model_->output(name);
  if (!output)
    fail(FRESHET_BAD_MODEL, "The model has no output '", name, "'. For its energy, use freshet_engine_compute.");
  if (!is_evaluated_ || composition_.is_domain || atoms != composition_.owned) {
    fail(FRESHET_BAD_ARGUMENT, "The engine's latest call was not one for these atoms. Compute them first.");
  }
  const size_t width = output->width;
  std::vector<double> own(atoms * width);
  if (atoms > 0) backend_->read_output(*output, own.data());
  for (int i = 0; i < atoms; ++i) {
    if (!std::isfinite(std::accumulate(&own[i * width], &own[i * width] + width, 0.0))) {
      fail_structure(composition_.structure_of[i], "The model's output '", name, "' at atom ", label(order_[i]),
                     " is not finite. Look for atoms that are far too close to each other near it.");
    }
    std::copy_n(&own[i * width], width, rows + order_[i] * width);
  }
  for (Evaluator& member : members_) {
    const NamedOutput* other = member.model_->output(name);
    if (!other || other->width != output->width)
      fail(FRESHET_BAD_MODEL, "The models differ in their output '", name, "'.");
    member.read_output(name, atoms, own.data());
    std::transform(own.begin(), own.end(), rows, rows, std::plus());
  }
  for (size_t i = 0; is_mean() && i < own.size(); ++i) rows[i] /= double(members_.size() + 1);
}

void Evaluator::deliver(freshet_results* results) const {
  for (int s = 0; s < composition_.structures; ++s) {
    freshet_results& own = results[s];
    own.energy = 0;
    std::copy_n(&output_.total_virials[6 * size_t(s)], 6, own.virial);
    if (!composition_.is_domain) continue;
    if (own.energies) std::fill_n(own.energies, firsts_[1], 0.0);
    if (own.forces) std::fill_n(own.forces, 3 * size_t(firsts_[1]), 0.0);
    if (own.virials) std::fill_n(own.virials, 6 * size_t(firsts_[1]), 0.0);
  }
  // Atoms of one species and structure follow each other. Their large offsets are added in one go, so that they do not
  // swallow the last digits of the rest.
  for (int begin = 0, i = 0; begin < composition_.rows; begin = i) {
    const int structure = composition_.structure_of[begin], species = composition_.species[begin];
    const bool owned = begin < composition_.owned;
    const double offset = energy_offset(model_->elements[composition_.elements[species]]);
    freshet_results& own = results[structure];
    double interaction = 0;
    for (const int end = owned ? composition_.owned : composition_.rows;
         i < end && composition_.structure_of[i] == structure && composition_.species[i] == species; ++i) {
      const size_t point = order_[i] - firsts_[structure];
      if (own.forces) std::copy_n(&output_.forces[3 * size_t(i)], 3, own.forces + 3 * point);
      if (own.virials) std::copy_n(&output_.virials[6 * size_t(i)], 6, own.virials + 6 * point);
      if (!owned) continue;
      interaction += output_.energies[i];
      if (own.energies) own.energies[point] = output_.energies[i] + offset;
    }
    if (owned) own.energy += interaction + (i - begin) * offset;
  }
}

}  // namespace freshet
