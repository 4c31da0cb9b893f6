#include "pair_freshet.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "atom.h"
#include "clock.hpp"
#include "comm.h"
#include "error.h"
#include "force.h"
#include "heat_flux.hpp"
#include "kokkos_sync.hpp"
#include "memory.h"
#include "neighbor.h"
#include "refusal.hpp"
#include "requirements.hpp"
#include "update.h"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

const std::string kPrefix = "Pair style freshet: ";

// Where the core keeps LAMMPS's components xx yy zz xy xz yz, and then yx zx zy.
constexpr int kVoigtIndex[6] = {0, 1, 2, 5, 4, 3};
constexpr int kMatrixIndex[9] = {0, 4, 8, 1, 2, 5, 3, 6, 7};

}  // namespace

PairFreshet::PairFreshet(LAMMPS* lammps) : Pair(lammps) {
  single_enable = 0;
  restartinfo = 0;
  one_coeff = 1;
  manybody_flag = 1;
  no_virial_fdotr_compute = 1;  // the force on a periodic image is given to its original
  centroidstressflag = CENTROID_AVAIL;
  nextra = 1;
  pvector = &dispersion_energy_;
  // pair_style hybrid reads these before any other call.
  if (Halo::may_exchange(*comm)) comm_forward = Halo::kDoublesPerGhost;
  comm_reverse = comm_reverse_off = std::max(comm_forward, Halo::kDoublesPerResult);
}

PairFreshet::~PairFreshet() {
  if (!allocated) return;
  memory->destroy(setflag);
  memory->destroy(cutsq);
  memory->destroy(scale_);
}

// `action` must refuse on all ranks or on none.
void PairFreshet::on_all_ranks(const std::function<void()>& action) {
  try {
    action();
  } catch (const Refusal& refusal) {
    error->all(FLERR, kPrefix + refusal.what());
  } catch (const RankFailure& failure) {
    fail_on_this_rank(failure.what());
  }
  for (const std::string& warning : std::exchange(warnings_, {})) {
    if (comm->me == 0) error->warning(FLERR, kPrefix + warning);
  }
}

void PairFreshet::fail_on_this_rank(const std::string& message) {
  surveyed_ = false;
  try {
    error->one(FLERR, kPrefix + message);
  } catch (...) {
    // LAMMPS now aborts the job, and mpirun drops any output that it has not yet passed on.
    if (comm->nprocs > 1) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    throw;
  }
}

void PairFreshet::settings(int count, char** words) {
  on_all_ranks([&] {
    const Ranks ranks(comm);
    Settings chosen;
    ranks.all_or_none([&] { chosen = parse_settings({words, words + count}); });
    std::string shared = text(int(chosen.engine.device), int(chosen.dtype));
    for (const std::string& option : chosen.model.options()) shared += option;
    if (!ranks.agree_on(shared)) {
      refuse("The ranks have different values of device, dtype, head, dispersion or xc. Give all the same.");
    }
    if (chosen.model.options() != settings_.model.options()) elements_.clear();
    // Ranks may differ in threads and GPU, but they make their engines together.
    if (!ranks.first_message(chosen.engine == settings_.engine ? "" : "changed").empty()) drop_engines();
    settings_ = chosen;
  });
}

void PairFreshet::coeff(int count, char** words) {
  const int types = atom->ntypes;
  elements_.clear();
  deviations_ = {};
  on_all_ranks([&] {
    const Ranks ranks(comm);
    const std::vector<std::string> arguments(words, words + count);
    std::string line;
    for (const std::string& argument : arguments) line += argument + '\n';
    if (!ranks.agree_on(line)) refuse("The ranks have different pair_coeff lines. Give all the same.");
    auto [models, symbols] = parse_coefficients(arguments, types);
    if (symbols.empty()) symbols = symbols_from_labels(*lmp);
    if (committee_.load(models, settings_.model, *lmp, warnings_)) drop_engines();
    elements_ = committee_.elements_of(symbols);
    for (const std::string& doubt : label_warnings(elements_, *lmp)) warnings_.push_back(doubt);
  });
  masses_checked_ = surveyed_ = false;

  if (!allocated) {
    memory->create(setflag, types + 1, types + 1, "pair:setflag");
    memory->create(cutsq, types + 1, types + 1, "pair:cutsq");
    memory->create(scale_, types + 1, types + 1, "pair:scale");
    allocated = 1;
  }
  for (int i = 0; i <= types; ++i) {
    for (int j = 0; j <= types; ++j) {
      setflag[i][j] = elements_[i] != FRESHET_NO_ATOM && elements_[j] != FRESHET_NO_ATOM;
      cutsq[i][j] = 0;
      scale_[i][j] = 1;
    }
  }
}

void PairFreshet::drop_engines() {
  engines_ = {};
  halo_.forget_route();
  precision_ = {};
  initialised_ = false;
}

// No neighbour list is requested: the core builds its own, on its device. No engine is made either, since commands
// such as write_data come here and evaluate nothing.
void PairFreshet::init_style() {
  on_all_ranks([&] {
    if (elements_.empty()) refuse("There is no model. Give `pair_coeff * * MODEL` and the elements after pair_style.");
    electron_volt_ = electron_volt(*lmp);
    // pair_style nequip converts nothing, so its decks in these units have models in kcal/mol.
    if (electron_volt_ != 1 && committee_.unit_is_assumed()) {
      refuse(
          "The model's file does not say whether it is in eV or kcal/mol, which `units real` needs to know. Run "
          "`freshet convert MODEL --energy-unit UNIT -o model.freshet`, and use that file.");
    }
    check_box(*lmp, committee_.cutoff());
    if (atom->mass && !masses_checked_) {
      masses_checked_ =
          std::all_of(atom->mass_setflag + 1, atom->mass_setflag + 1 + atom->ntypes, [](int set) { return set; });
      if (masses_checked_) warnings_ = mass_warnings(elements_, atom->mass);
    }
    if (committee_.dispersion() && force->pair_match("^dispersion/d3", 0, 1)) {
      warnings_.push_back("The model has its own dispersion, so with dispersion/d3 it is counted twice. Remove one.");
    }
  });
  pair_is_ours_.assign(elements_.size(), std::vector<char>(elements_.size(), false));
  precision_.start_run();
  initialised_ = true;
  surveyed_ = false;
  costs_ = {};
}

double PairFreshet::init_one(int i, int j) {
  if (!setflag[i][j]) {
    error->all(FLERR, kPrefix + text("Atom type ", setflag[i][i] ? j : i, " is NULL, and no other style covers it. ",
                                     "Give it an element, or add a style with pair_style hybrid."));
  }
  pair_is_ours_[std::min(i, j)][std::max(i, j)] = true;
  return committee_.cutoff();
}

void PairFreshet::check_type_pairs() const {
  for (int i = 1; i <= atom->ntypes; ++i) {
    for (int j = i; j <= atom->ntypes; ++j) {
      if (!setflag[i][j] || pair_is_ours_[i][j]) continue;
      refuse("pair_style hybrid has taken the pair of types ", i, " and ", j, " away from the model, which needs all ",
             "pairs of its types. Make one of them NULL, or add the other style with hybrid/overlay.");
    }
  }
}

void* PairFreshet::extract(const char* name, int& dimensions) {
  dimensions = 2;
  return std::strcmp(name, "scale") == 0 ? scale_ : nullptr;
}

double PairFreshet::common_scale() const {
  std::optional<double> common;
  for (int i = 1; i <= atom->ntypes; ++i) {
    for (int j = i; j <= atom->ntypes; ++j) {
      if (!setflag[i][j]) continue;
      if (!common) common = scale_[i][j];
      if (scale_[i][j] == *common) continue;
      refuse("`scale` is ", scale_[i][j], " for types ", i, " and ", j, ", and ", *common,
             " for others. A model has no ",
             "pair energies, so give all of its types one factor. To switch a type on or off, blend two models with ",
             "pair_style hybrid/scaled, and make the type NULL in one.");
    }
  }
  return common.value_or(1);
}

void PairFreshet::add_tally_callback(Compute*) {
  error->all(FLERR,
             kPrefix +
                 "A model has no pair energies, so a tally compute would miss its share. For the heat flux, give "
                 "centroid/stress/atom to compute heat/flux. To tally only the other styles of a hybrid, add "
                 "`pair_modify pair freshet compute/tally no`.");
}

void PairFreshet::compute(int eflag, int vflag) {
  ev_init(eflag, vflag);
  if (!initialised_ || elements_.empty()) {
    error->all(FLERR, kPrefix + "pair_style or pair_coeff has changed since the last run. Run without `pre no`.");
  }
  double scale = 1;
  on_all_ranks([&] {
    scale = common_scale();
    follow_atoms();
    Precision::Choice choice = precision_.choose(*lmp, settings_.dtype, committee_.float32_length());
    if (!evaluate(choice)) {
      warnings_.push_back(
          "float64 does not fit, so float32 stands in. Finite differences and tight minimisations will "
          "be noisy; more ranks or memory would avoid that. The cause: " +
          failure_);
      engines_.drop(true);
      precision_.give_up_float64(atom->natoms);
      choice = precision_.choose(*lmp, settings_.dtype, committee_.float32_length());
      evaluate(choice);
    }
    // Later in a run, the line would break the thermo table. finish() names the precision of such steps.
    if (logged_precision_ != choice.reason && update->setupflag) {
      logged_precision_ = choice.reason;
      if (comm->me == 0) utils::logmesg(lmp, text("Freshet precision: ", choice.reason, "\n"));
    }
    tally_all(scale);
    copy_forces_for_kokkos_minimiser(*lmp);
  });
}

void PairFreshet::follow_atoms() {
  if (neighbor->ago == 0 || !surveyed_) {
    surveyed_ = domain_is_set_ = false;
    // Checked here because hybrid's choices are not known sooner, and a fix may make the first bond at any time.
    check_requirements(*lmp);
    if (committee_.is_long_range()) check_long_range(*lmp);
    check_type_pairs();
    exclusions_ = Exclusions(*lmp, elements_);
    exclusions_.check(*lmp, committee_.dispersion());
    check_heat_flux(*lmp, exclusions_);
    points_ = classify_points(*atom, *domain, committee_.cutoff() + neighbor->skin, !halo_.settings(comm).sends_images);
    halo_.set_points(comm, points_);
    if (committee_.dispersion()) dispersion_.follow_atoms(*lmp, committee_.dispersion());
    surveyed_ = true;
  } else if (atom->nlocal != points_.owned || atom->nlocal + atom->nghost != points_.count()) {
    fail_on_this_rank("Atoms were added or removed without rebuilding the neighbour lists. Run without `pre no`.");
  } else if (!std::equal(types_.begin(), types_.end(), atom->type)) {
    domain_is_set_ = false;
  }
}

// Returns false on all ranks if float64 was optional and some rank ran out of memory.
bool PairFreshet::evaluate(const Precision::Choice& choice) {
  may_fall_back_ = choice.optional;
  failure_.clear();
  if (engines_.select(choice.float64, committee_, settings_.engine, Ranks(comm), warnings_) || !halo_.is_connected()) {
    domain_is_set_ = false;
    connect_halo();
  }

  for (size_t m = 0; m < committee_.size(); ++m) whole_system_.describe_to(engines_.in_use(m), *lmp);
  const Wanted wanted{eflag_atom != 0, vflag_atom != 0, cvflag_atom != 0};
  const size_t count = points_.count();
  results_.resize(committee_.size());
  for (size_t m = 0; m < results_.size(); ++m) {
    freshet_domain_results* results = results_[m].prepare(count, wanted);
    const double start = seconds();
    freshet_status status = domain_is_set_ ? FRESHET_OK : set_domain();
    if (status == FRESHET_OK) {
      status = freshet_engine_compute_domain(engines_.in_use(m), count ? atom->x[0] : nullptr, results);
    }
    costs_.core_seconds += seconds() - start;
    if (!went_well(status)) return false;
  }
  if (committee_.dispersion()) {
    const auto another_rank_failed = [this] { return any_rank_failed(FRESHET_OK); };
    if (!went_well(dispersion_.compute(engines_.dispersion(), *lmp, exclusions_, wanted, another_rank_failed)))
      return false;
    costs_.core_seconds += dispersion_.core_seconds();
    costs_.dispersion_bytes_sent += double(dispersion_.bytes_sent());
  }

  ++costs_.evaluations;
  costs_.all_float64 &= choice.float64;
  if (update->setupflag) costs_ = {};  // as LAMMPS's own loop time leaves it out
  return true;
}

// Follows a computation of the core on every rank. False on all if float32 is to stand in. Other failures stop the run.
bool PairFreshet::went_well(freshet_status status) {
  whole_system_.rethrow();
  if (exchange_failure_) {
    surveyed_ = false;
    exchange_failure_.rethrow();
  }
  // Ranks that wait for this one's rows would never come to hear of its failure.
  if (status != FRESHET_OK && halo_.is_broken()) fail_on_this_rank(freshet_error());
  if (failure_.empty() && !any_rank_failed(status)) {
    if (status != FRESHET_OK) fail_on_this_rank(freshet_error());
    return true;
  }
  if (fatal_failure_.empty()) return false;
  surveyed_ = false;
  refuse(fatal_failure_);
}

// Collective. Called before each exchange and at the end, so that a rank that fails causes no deadlock. It costs a
// reduction, so ordinary steps do without, and there a rank that fails aborts the job.
bool PairFreshet::any_rank_failed(freshet_status status) {
  if (!may_fall_back_ && !update->setupflag) return false;
  const Ranks ranks(comm);
  const std::string own = status == FRESHET_OK ? "" : freshet_error();
  failure_ = ranks.first_message(own);
  if (failure_.empty()) return false;
  fatal_failure_ = ranks.first_message(may_fall_back_ && status == FRESHET_OUT_OF_MEMORY ? "" : own);
  return true;
}

void PairFreshet::connect_halo() {
  std::vector<freshet_engine*> engines;
  for (size_t m = 0; m < committee_.size(); ++m) engines.push_back(engines_.in_use(m));
  halo_.connect(engines, warnings_);
  if (!update->setupflag) return;
  const std::string route = halo_.route_name();
  if (std::exchange(logged_route_, route) != route && !route.empty() && comm->me == 0) {
    utils::logmesg(lmp, text("Freshet halos: through ", route, "\n"));
  }
}

freshet_status PairFreshet::set_domain() {
  const int count = points_.count();
  types_.assign(atom->type, atom->type + count);
  std::vector<int32_t> numbers(count), originals(count);
  std::vector<char> is_null(count);
  for (int p = 0; p < count; ++p) {
    const int original = points_.originals[p];
    const int32_t element = exclusions_.element(original, types_[original]);
    is_null[p] = element == FRESHET_NO_ATOM;
    numbers[p] = points_.in_reach[p] ? element : FRESHET_NO_ATOM;
    originals[p] = numbers[p] == FRESHET_NO_ATOM ? p : original;
  }
  const std::vector<int32_t>& exports = halo_.assign_rows(is_null);

  freshet_domain part{};
  part.owned = points_.owned;
  part.points = count;
  part.numbers = numbers.data();
  part.labels = points_.ids.data();
  part.originals = originals.data();
  part.export_count = int64_t(exports.size());
  part.exports = exports.data();
  part.exchange = halo_.exchanges() ? exchange : nullptr;
  part.context = this;
  freshet_status status = FRESHET_OK;
  for (size_t m = 0; m < committee_.size() && status == FRESHET_OK; ++m) {
    status = freshet_engine_set_domain(engines_.in_use(m), &part);
  }
  domain_is_set_ = status == FRESHET_OK;
  return status;
}

int PairFreshet::exchange(void* pair, freshet_direction direction, void* rows, int32_t width) noexcept {
  PairFreshet& self = *static_cast<PairFreshet*>(pair);
  return self.exchange_failure_.guard([&] {
    const double start = seconds();
    if (self.any_rank_failed(FRESHET_OK)) return 1;
    self.costs_.bytes_sent += self.halo_.exchange(direction, rows, width, self.engines_.float64());
    self.costs_.core_seconds -= seconds() - start;
    return 0;
  });
}

// With `newton on`, LAMMPS sums the ghosts' values into their owners by itself, but only the mean's.
void PairFreshet::tally_all(double scale) {
  const double factor = scale * electron_volt_ / double(results_.size());
  for (const Results& member : results_) {
    if (!force->newton_pair) sum_into_owners(member.view());
    tally(member.view(), force->newton_pair ? points_.count() : points_.owned, factor);
    if (force->newton_pair && is_committee()) halo_.sum_into_owners(member.forces(), 3);
  }
  if (is_committee()) deviations_.measure(*lmp, results_, electron_volt_);
  dispersion_energy_ = 0;
  if (!committee_.dispersion()) return;
  tally(dispersion_.results(), points_.owned, scale * electron_volt_);
  dispersion_energy_ = scale * electron_volt_ * dispersion_.results().common.energy;
}

void PairFreshet::sum_into_owners(const freshet_domain_results& results) {
  halo_.sum_into_owners(results.common.forces, 3);
  if (vflag_atom) halo_.sum_into_owners(results.common.virials, 6);
  if (cvflag_atom) halo_.sum_into_owners(results.centroid_virials, 9);
}

// Adds the totals, and the values of the first `count` points. LAMMPS's virials have the opposite sign.
void PairFreshet::tally(const freshet_domain_results& results, size_t count, double factor) {
  const freshet_results& common = results.common;
  double* total_forces = count ? atom->f[0] : nullptr;
  for (size_t k = 0; k < 3 * count; ++k) total_forces[k] += factor * common.forces[k];
  if (eflag_global) eng_vdwl += factor * common.energy;
  for (int k = 0; vflag_global && k < 6; ++k) virial[k] -= factor * common.virial[kVoigtIndex[k]];
  for (size_t p = 0; eflag_atom && p < count; ++p) eatom[p] += factor * common.energies[p];
  for (size_t p = 0; vflag_atom && p < count; ++p) {
    for (int k = 0; k < 6; ++k) vatom[p][k] -= factor * common.virials[6 * p + kVoigtIndex[k]];
  }
  for (size_t p = 0; cvflag_atom && p < count; ++p) {
    for (int k = 0; k < 9; ++k) cvatom[p][k] -= factor * results.centroid_virials[9 * p + kMatrixIndex[k]];
  }
}

void PairFreshet::finish() {
  const Costs own = std::exchange(costs_, {});
  if (own.evaluations == 0) return;
  double slowest = 0, bytes_sent = 0, dispersion_bytes_sent = 0;
  for (const std::string& message : Ranks(comm).gather({reinterpret_cast<const char*>(&own), sizeof own})) {
    Costs theirs;
    std::memcpy(&theirs, message.data(), sizeof theirs);
    slowest = std::max(slowest, theirs.core_seconds);
    bytes_sent += theirs.bytes_sent;
    dispersion_bytes_sent += theirs.dispersion_bytes_sent;
  }
  if (comm->me != 0) return;
  const std::string for_dispersion =
      committee_.dispersion() ? text(", and ", int64_t(dispersion_bytes_sent / own.evaluations), " for dispersion")
                              : "";
  utils::logmesg(lmp, text("Freshet on ", engines_.description(own.all_float64), ": ", slowest, " s in the core for ",
                           int64_t(own.evaluations), " evaluations, ", int64_t(bytes_sent / own.evaluations),
                           " halo bytes a step", for_dispersion, "\n"));
}

double PairFreshet::memory_usage() { return Pair::memory_usage() + engines_.memory(); }

}  // namespace freshet_lammps

// For loader.cpp.
extern "C" __attribute__((visibility("default"))) void* freshet_create_pair_style(void* lammps) {
  return static_cast<LAMMPS_NS::Pair*>(new freshet_lammps::PairFreshet(static_cast<LAMMPS_NS::LAMMPS*>(lammps)));
}
