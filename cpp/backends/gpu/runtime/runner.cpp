#include "backends/gpu/runtime/runner.hpp"

#include <algorithm>
#include <cstring>

namespace freshet::cuda {
namespace {

// Enough atoms to fill a large GPU with each kernel.
constexpr int kTileRuns = 128;
// A system that is one tile finds and sorts its edges once, and computes nothing twice. So while all takes less than
// this share of the memory, larger systems get a tile that holds a full batch. It has one size, so that no memory grows
// with their edges.
constexpr double kRoomyShare = 1.0 / 8;
constexpr int kLargeTileRuns = 384;
// Values of edges are wide, so a tile with them is cut down to this, or further if memory is short.
constexpr size_t kEdgeTileBytes = size_t(1) << 30;
// Those in the edges' frames are ten times wider still, and a tile needs enough atoms for the maps on atoms.
constexpr size_t kFrameTileBytes = size_t(4) << 30;
// Computing them twice is a third of all work, so they are kept while all takes less than this share of the memory.
constexpr double kKeepingShare = 1.0 / 4;
// The host waits for the GPU after this many tiles, so that an interrupt finds little work queued.
constexpr int kTilesBetweenPolls = 16;
constexpr int kVirialCopies = 32;
// Up to this many atoms leave most of a GPU idle with a warp each.
constexpr int kFewAtoms = 1024;

size_t usable_device_memory() {
  // The driver rounds allocations up, and needs room of its own.
  constexpr size_t kReserve = size_t(64) << 20;
  const size_t free = free_device_memory();
  return free - std::min(free, kReserve);
}

}  // namespace

template <class T>
Runner<T>::Runner(const Program& program, const Variant& variant, const DeviceInfo& device, const std::string& binary,
                  const Compiler& compiler, int host_threads)
    : program_(program),
      variant_(variant),
      device_(device),
      deterministic_(variant.deterministic),
      host_threads_(host_threads),
      plan_(program, sizeof(T), 0),
      module_(binary),
      launcher_(program, variant, device, module_, stream_),
      coulomb_(*program.model, variant, compiler, stream_),
      convolutions_(program, variant, device, compiler),
      networks_(variant, device, compiler, module_, stream_),
      motion_kernels_(compiler),
      weight_memory_(stream_),
      weights_(program, weight_memory_, convolutions_.shortcuts()) {
  if (program.model->dispersion) dispersion_.emplace(*program.model->dispersion, stream_);
  if (program.has_edge_values() && !program.model->pair_basis)
    keeping_ = make_schedule(program, {false, false, false}, 0);
}

template <class T>
void Runner<T>::prepare_weights(const Composition& composition, const Interrupt& interrupt) {
  ThreadPool pool(host_threads_);  // starts no thread unless there is a pair to fit
  weights_.prepare(composition, [&] { return plan_.available(memory(), usable_device_memory); }, pool, interrupt);
  if (const FoldedLayer* folded = weights_.folded(); folded && folded->version() != launchers_fold_) {
    folded_launcher_.emplace(folded->program(), variant_, device_, module_, stream_);
    launchers_fold_ = folded->version();
  }
}

template <class T>
auto Runner<T>::convolution_load() const -> typename DeviceConvolutions<T>::Load {
  return {tile_rows_, arrays_.list.places_per_atom(),
          is_one_tile() && boundary_runs_ == 0 && composition_->mixtures.size() == 1, has_room_};
}

template <class T>
void Runner<T>::set_atoms(const Composition& composition, const Interrupt& interrupt) {
  stream_.wait();
  // A recording holds the addresses of the weights too, and those may move.
  forget_replay();
  prepare_weights(composition, interrupt);
  composition_ = &composition;
  rows_ = composition.rows;
  geometry_size_ = 9 * size_t(composition.structures) + 3 * composition.species.size();
  // What an earlier system holds must not stand in the way of a much larger one's first arrays.
  if (geometry_size_ * sizeof(double) > 2 * arrays_.geometry.bytes()) release();
  runs_ = cut_into_runs(composition.species, composition.boundary, kMapRows);
  boundary_runs_ = runs_.size();
  const auto species = composition.species.begin();
  for (const Run& run : cut_into_runs({species + composition.boundary, species + composition.owned},
                                      composition.owned - composition.boundary, kMapRows)) {
    runs_.push_back({composition.boundary + run.first, run.count, run.species});
  }
  runs_ = cut_at_mixtures(runs_, composition);
  for (Run& run : runs_) run.species = weights_.slots()[run.first];
  arrays_.geometry.grow(geometry_size_);
  arrays_.staged_geometry.grow(geometry_size_);
  arrays_.list.set_atoms(int(composition.species.size()), composition.owned);
  arrays_.halo.set_atoms(stream_, composition);
  arrays_.structures.set_atoms(stream_, *program_.model, composition);
  coulomb_.set_atoms(composition);
  if (dispersion_) arrays_.dispersion.set_atoms(composition.owned);
  stream_.assign(arrays_.species, composition.species);
  stream_.assign(arrays_.slots, weights_.slots());
  stream_.assign(arrays_.originals, composition.originals);
  stream_.assign(arrays_.structure_of, composition.structure_of);
  stream_.assign(arrays_.runs, runs_);
}

template <class T>
void Runner<T>::build_list(const Geometry& geometry) {
  // So that the memory plan allows for it. A domain needs the others for this.
  if (!composition_->is_domain && coulomb_.prepare(geometry, {})) forget_replay();
  stage(geometry);
  upload_geometry();
  arrays_.list.set_grids(stream_, geometry.grids());
  list_neighbours();
  sites_are_due_ = true;
}

// The owner has waited for its stream at the end of its evaluation, so the list is complete.
template <class T>
void Runner<T>::borrow_list(const Runner& owner) {
  if (arrays_.list.borrow(owner.arrays_.list)) allocate();
  sites_are_due_ = true;
}

template <class T>
void Runner<T>::list_neighbours() {
  if (arrays_.list.count(module_, stream_, arrays_.structure_of.data(), positions(), arrays_.species.data()))
    allocate();
  arrays_.list.fill(module_, stream_);
}

template <class T>
void Runner<T>::arrange_sites(const double* positions, const std::vector<Grid>& grids) {
  if (arrays_.dispersion.arrange(stream_, SiteOrder(*composition_, positions, grids))) forget_replay();
  sites_are_due_ = false;
}

// Without values of edges it has no rows, and leaves the tile as large as it can be.
template <class T>
EdgeTile<T> Runner<T>::edge_tile(const Schedule& schedule, size_t most_bytes) const {
  if (!program_.has_edge_values()) return {is_one_tile() ? runs_.size() : tile_rows_ / kMapRows, tile_rows_};
  const size_t places = arrays_.list.places_per_atom();
  const size_t run_bytes = kMapRows * (places * (sizeof(EdgeRow<T>) + schedule.edge_width * sizeof(T)) +
                                       networks_.bytes_per_atom(weights_, places));
  const size_t runs = std::clamp<size_t>(most_bytes / run_bytes, 1, kTileRuns),
               atoms = std::min(tile_rows_, runs * kMapRows);
  return {runs, atoms, atoms * places, schedule.edge_width};
}

template <class T>
Footprint Runner<T>::footprint(const Schedule& schedule, const EdgeTile<T>& tile) const {
  const size_t doubles = with_headroom(exact_size(schedule)) + with_headroom(result_size(true));
  return Footprint{weights_.bytes().needed,
                   per_atom_bytes() + arrays_.list.list_bytes() +
                       with_headroom(rows_ * schedule.whole_width) * sizeof(T) + doubles * sizeof(double),
                   arrays_.list.tile_bytes() + tile.bytes() + convolutions_.bytes_for(weights_, convolution_load()) +
                       networks_.bytes_for(weights_, tile.atoms, arrays_.list.places_per_atom()) +
                       with_headroom(tile_rows_ * schedule.tile_width) * sizeof(T),
                   double(tile_rows_) / composition_->owned};
}

template <class T>
void Runner<T>::set_tile(bool has_room) {
  const size_t atoms = composition_->owned, rows = kTileRuns * kMapRows;
  has_room_ = has_room;
  tile_rows_ = atoms > rows && has_room ? kLargeTileRuns * kMapRows : std::min(atoms, rows);
  arrays_.list.set_tile(int(tile_rows_));
}

template <class T>
void Runner<T>::choose_tile() {
  if (program_.has_edge_values()) return set_tile(false);
  const bool had_room = has_room_;
  const size_t earlier_rows = tile_rows_;
  set_tile(true);
  const Schedule& schedule = plan_.preferred(*composition_, !is_one_tile());
  const size_t bytes = footprint(schedule, edge_tile(schedule, 0)).total();
  // Batches and domains come here all the time, and asking for free memory can take milliseconds.
  const bool keeps_its_size = tile_rows_ == size_t(composition_->owned) || tile_rows_ == earlier_rows;
  if (keeps_its_size && bytes < (had_room ? memory() : 0) + kLittleMemory) return;
  if (bytes > kRoomyShare * plan_.available(memory(), usable_device_memory)) set_tile(false);
}

// Also sets the tile that goes with it.
template <class T>
MemoryPlan::Choice Runner<T>::choose_schedule(size_t edge_tile_bytes, EdgeTile<T>& tile) const {
  const WeightBytes weights = weights_.bytes();
  try {
    return plan_.choose(
        *composition_, memory(), weights, usable_device_memory,
        [&](const Schedule& schedule) {
          tile = edge_tile(schedule, edge_tile_bytes);
          return footprint(schedule, tile);
        },
        !(has_room_ && is_one_tile()));
  } catch (const Shortage&) {
    if (tile.rows == 0 || tile.runs == 1) throw;
    return choose_schedule(edge_tile_bytes / 2, tile);
  }
}

// If so, it sets the tile, which holds all atoms.
template <class T>
bool Runner<T>::can_keep_edge_values(EdgeTile<T>& tile) const {
  if (!keeping_ || !is_one_tile() || boundary_runs_ > 0 || composition_->mixtures.size() > 1) return false;
  tile = {runs_.size(), tile_rows_, tile_rows_ * arrays_.list.places_per_atom(), keeping_->edge_width};
  return footprint(*keeping_, tile).total() <= kKeepingShare * plan_.available(memory(), usable_device_memory);
}

template <class T>
size_t Runner<T>::edge_tile_bytes() const {
  if (!keeping_) return kEdgeTileBytes;
  return std::min(kFrameTileBytes, size_t(kRoomyShare * plan_.available(memory(), usable_device_memory)));
}

template <class T>
void Runner<T>::allocate() {
  stream_.wait();
  forget_replay();
  choose_tile();
  EdgeTile<T> tile{};
  MemoryPlan::Choice choice{};
  try {
    choice = can_keep_edge_values(tile) ? MemoryPlan::Choice{&*keeping_, false, false}
                                        : choose_schedule(edge_tile_bytes(), tile);
  } catch (const Shortage&) {
    // Splines take the least memory.
    if (!weights_.give_up_shortcuts(composition_->owned)) throw;
    prepare_weights(*composition_, {});
    return allocate();
  }
  tile_runs_ = tile.runs;
  schedule_ = choice.schedule;
  if (choice.tight) {
    arrays_.list.deallocate();
    convolutions_.release();
    networks_.release();
    free_arrays(arrays_.whole, arrays_.tile, arrays_.edge_values, arrays_.exact, arrays_.results);
  }
  if (choice.trims_weights) weights_.trim();
  arrays_.list.allocate();
  arrays_.whole.grow(rows_ * schedule_->whole_width);
  arrays_.tile.grow(tile_rows_ * schedule_->tile_width);
  if (tile.rows > 0) arrays_.edge_values.allocate(tile);
  arrays_.exact.grow(exact_size(*schedule_));
  convolutions_.allocate(stream_, weights_, convolution_load());
  networks_.allocate(weights_, tile.atoms, arrays_.list.places_per_atom());
}

template <class T>
size_t Runner<T>::exact_size(const Schedule& schedule) const {
  return deterministic_ ? rows_ * schedule.exact_width : 0;
}

template <class T>
int Runner<T>::virial_copies() const {
  return std::max(1, kVirialCopies / composition_->structures);
}

template <class T>
Sums Runner<T>::sums(double* results) const {
  double* energies = results + 1 + 6 * size_t(composition_->structures) * virial_copies();
  double* forces = energies + composition_->owned;
  return {reinterpret_cast<Word*>(results),
          results + 1,
          virial_copies(),
          energies,
          forces,
          with_virials_ ? forces + 3 * rows_ : nullptr,
          Offset(9 * rows_)};
}

template <class T>
size_t Runner<T>::result_size(bool with_virials) const {
  return 1 + 6 * size_t(composition_->structures) * virial_copies() + composition_->owned +
         rows_ * (deterministic_ ? 18
                  : with_virials ? 9
                                 : 3);
}

template <class T>
size_t Runner<T>::per_atom_bytes() const {
  return arrays_.geometry.bytes() + arrays_.species.bytes() + arrays_.slots.bytes() + arrays_.originals.bytes() +
         arrays_.seeds.bytes() + arrays_.structure_of.bytes() + arrays_.runs.bytes() + arrays_.halo.memory() +
         arrays_.structures.memory() + arrays_.motion.memory() + arrays_.dispersion.memory() + coulomb_.memory();
}

template <class T>
size_t Runner<T>::memory() const {
  return weights_.bytes().total() + per_atom_bytes() + arrays_.list.memory() + arrays_.whole.bytes() +
         arrays_.tile.bytes() + arrays_.edge_values.memory() + arrays_.exact.bytes() + arrays_.results.bytes() +
         convolutions_.memory() + networks_.memory();
}

template <class T>
void Runner<T>::release() {
  // After a failure, copies from the pinned arrays may still be queued.
  stream_.drain();
  forget_replay();
  arrays_ = Arrays();
  coulomb_.release();
  convolutions_.release();
  networks_.release();
}

template <class T>
void Runner<T>::forget_replay() {
  call_replay_.reset();
  step_replay_.reset();
  repeated_ = false;
}

template <class T>
void Runner<T>::evaluate(const Geometry& geometry, const Request& request, Output& output) {
  const bool with_virials = deterministic_ || !output.virials.empty();
  if (coulomb_.prepare(geometry, request.gather) || with_virials != with_virials_) forget_replay();
  with_virials_ = with_virials;
  arrays_.results.grow(result_size(with_virials));
  arrays_.staged_results.grow(result_size(with_virials));
  if (dispersion_ && sites_are_due_) arrange_sites(geometry.positions(), geometry.grids());
  stage(geometry);
  run(call_replay_, !request.seeds && !request.exchange, 1, [&] {
    upload_geometry();
    enqueue_forces(request);
    launcher_.download(stream_, arrays_.staged_results, arrays_.results.data(), result_size(with_virials));
  });
  stream_.wait();
  deliver(output);
}

// Launches cost as much as a small system's work. Recording them pays from the second call on the same atoms.
// Only a recording is queued more than once.
template <class T>
template <class Enqueue>
void Runner<T>::run(Replay& replay, bool repeatable, int times, Enqueue enqueue) {
  if (repeated_ && repeatable && runs_.size() <= tile_runs_) {
    if (!replay) replay = stream_.record(enqueue);
    weights_.count_calls(times);
    while (times-- > 0) stream_.play(replay);
  } else {
    weights_.count_calls(1);
    enqueue();
  }
  repeated_ = true;
}

template <class T>
void Runner<T>::load(const Motion& motion, std::vector<Runner*> committee) {
  motion_kernels_.load(motion.bonds.size > 0);
  committee_ = std::move(committee);
  step_replay_.reset();
  for (Runner* member : committee_) member->step_replay_.reset();
  arrays_.motion.load(stream_, motion, !committee_.empty());
}

template <class T>
void Runner<T>::relist(const std::vector<Grid>& grids) {
  arrays_.list.set_grids(stream_, grids);
  stream_.launch(motion_kernels_["wrap_replicas"], {grids.size()}, kMotionThreads, resident_motion());
  if (coulomb_.prepare(grids, positions())) forget_replay();
  list_neighbours();
  const auto has_dispersion = [](const Runner* runner) { return runner->dispersion_.has_value(); };
  if (dispersion_ || std::any_of(committee_.begin(), committee_.end(), has_dispersion)) {
    stream_.download(arrays_.staged_geometry.data(), positions(), 3 * size_t(composition_->owned));
  }
  if (dispersion_ || !committee_.empty()) stream_.wait();
  if (dispersion_) arrange_sites(arrays_.staged_geometry.data(), grids);
  for (Runner* member : committee_) {
    if (member->coulomb_.prepare(grids, positions())) member->forget_replay();
    member->borrow_list(*this);
    if (member->dispersion_) member->arrange_sites(arrays_.staged_geometry.data(), grids);
  }
}

template <class T>
void Runner<T>::enqueue_move(const Sums& sums, const double* variances) {
  const NextForces next{sums.energies, sums.forces, sums.total_virials, variances, sums.virial_copies, true};
  launcher_.start(stream_, motion_kernels_["move_replicas"], {size_t(composition_->structures)}, kMotionThreads,
                  resident_motion(), next, sums.overlap, program_.model->cutoff);
}

// The models run side by side, each on its own stream. This one is idle at the start, so the geometry is complete.
template <class T>
void Runner<T>::step_with_committee(const Interrupt& interrupt) {
  const auto start = [&](Runner& runner) {
    runner.run(runner.step_replay_, true, 1, [&] { runner.enqueue_forces({interrupt, nullptr, nullptr}); });
  };
  start(*this);
  for (Runner* member : committee_) {
    member->arrays_.results.grow(member->result_size(member->with_virials_));
    member->stream_.copy(member->arrays_.geometry.data(), arrays_.geometry.data(), geometry_size_);
    start(*member);
  }
  const Sums mean = sums(arrays_.results.data());
  const int atoms = composition_->owned, virials = 6 * composition_->structures * virial_copies();
  int earlier = 0;
  for (Runner* member : committee_) {
    member->stream_.wait();
    stream_.launch(motion_kernels_["average_member"], {blocks_for(std::max(atoms, virials), kBlockThreads)},
                   kBlockThreads, mean, member->sums(member->arrays_.results.data()), ++earlier, atoms, virials,
                   arrays_.motion.variances());
  }
  enqueue_move(mean, arrays_.motion.variances());
}

template <class T>
void Runner<T>::step(const Motion& motion, Offset until, int steps, const Interrupt& interrupt) {
  arrays_.results.grow(result_size(with_virials_));
  arrays_.motion.aim_at(stream_, motion, until);
  if (committee_.empty()) {
    // D3's search is not bounded by the list, so it must not see the positions of a run that has blown up.
    run(step_replay_, true, dispersion_ ? 1 : steps, [&] {
      enqueue_forces({interrupt, nullptr, nullptr});
      enqueue_move(sums(arrays_.results.data()), nullptr);
    });
  } else {
    step_with_committee(interrupt);
  }
  arrays_.motion.fetch_replicas(launcher_, stream_);
  stream_.wait();
  arrays_.motion.copy_replicas(motion);
}

template <class T>
void Runner<T>::stage(const Geometry& geometry) {
  double* staged = arrays_.staged_geometry.data();
  for (int s = 0; s < composition_->structures; ++s, staged += 9) std::memcpy(staged, &geometry.cell(s), sizeof(Cell));
  std::copy_n(geometry.positions(), 3 * size_t(geometry.atoms()), staged);
}

template <class T>
void Runner<T>::upload_geometry() {
  launcher_.upload(stream_, arrays_.geometry.data(), arrays_.staged_geometry, geometry_size_);
}

template <class T>
Arenas<T> Runner<T>::arenas() const {
  return {arrays_.whole.data(), arrays_.tile.data(),          deterministic_ ? arrays_.exact.data() : nullptr, rows_,
          tile_rows_,           arrays_.edge_values.values(), size_t(arrays_.edge_values.rows().capacity)};
}

// From the device's positions to its results. With one tile and no exchange, it never waits.
template <class T>
void Runner<T>::enqueue_forces(const Request& request) {
  const int owned = composition_->owned;
  if (request.seeds) {
    const size_t count = size_t(owned) * program_.model->energy_components();
    arrays_.seeds.grow(count);
    stream_.upload(arrays_.seeds.data(), request.seeds, count);
  }
  launcher_.clear(stream_, arrays_.results.data(), result_size(with_virials_));
  for (const Pass& pass : schedule_->passes) enqueue_pass(pass, request);
  if (program_.energy < 0) return;
  launcher_.start(stream_, module_["collect_energies"], {blocks_for(owned, kBlockThreads)}, kBlockThreads, owned,
                  whole_rows(program_.energy), sums(arrays_.results.data()).energies);
  if (dispersion_) {
    arrays_.dispersion.add(module_, stream_, *dispersion_, cells(), positions(), sums(arrays_.results.data()));
  }
}

template <class T>
void Runner<T>::enqueue_pass(const Pass& pass, const Request& request) {
  for (const int buffer : pass.cleared)
    launcher_.clear(stream_, whole_rows(buffer).data, rows_ * whole_rows(buffer).stride);
  if (deterministic_ && !pass.returned.empty()) launcher_.clear(stream_, arrays_.exact.data(), exact_size(*schedule_));
  // No exchange may be under way while the domains wait for each other in a gather.
  const bool overlaps = boundary_runs_ > 0 && device_route(request.exchange) && !request.gather;
  const Pass* next = overlaps && &pass != &schedule_->passes.back() ? &pass + 1 : nullptr;
  exchange(pass.received, FRESHET_FEATURES, request);
  for (const int buffer : pass.summed_adjoints) sum_over_structures(buffer, request);
  if (arrays_.halo.is_under_way()) {
    // Only exports wait for the adjoints that the last pass has sent.
    enqueue_tiles(pass, boundary_runs_, runs_.size(), request);
    arrays_.halo.finish(module_, stream_);
    enqueue_tiles(pass, 0, boundary_runs_, request);
  } else if (next && can_send_early(pass, *next)) {
    enqueue_tiles(pass, 0, boundary_runs_, request);
    start_exchange(next->received[0], FRESHET_FEATURES, request);
    enqueue_tiles(pass, boundary_runs_, runs_.size(), request);
  } else {
    enqueue_tiles(pass, 0, runs_.size(), request);
  }
  for (size_t i = 0; deterministic_ && i < pass.returned.size(); ++i) {
    const Buffer& buffer = schedule_->buffers[pass.returned[i]];
    stream_.launch(module_["settle_exact_sums"], {blocks_for(rows_, kBlockWarps)}, kBlockThreads, int(rows_),
                   arenas().exact_rows(buffer), arenas().rows(buffer, 0));
  }
  for (const int buffer : pass.summed_values) sum_over_structures(buffer, request);
  if (next && can_receive_late(pass, *next)) return start_exchange(pass.returned[0], FRESHET_ADJOINTS, request);
  exchange(pass.returned, FRESHET_ADJOINTS, request);
}

template <class T>
void Runner<T>::enqueue_tiles(const Pass& pass, size_t first_run, size_t end_run, const Request& request) {
  // The maps on a tile's edges have one set of weights.
  const auto mixture = [&](size_t run) { return composition_->mixture_of_atom(runs_[run].first); };
  for (size_t run = first_run + 1; pass.has_edge_values && run < end_run; ++run) {
    if (mixture(run) == mixture(first_run)) continue;
    enqueue_tiles(pass, first_run, run, request);
    first_run = run;
  }
  for (size_t left = blocks_for(end_run - first_run, tile_runs_); left > 0; --left) {
    const size_t count = (end_run - first_run) / left;
    enqueue_tile(pass, first_run, count, request.seeds ? arrays_.seeds.data() : nullptr);
    first_run += count;
    if (left % kTilesBetweenPolls == 0) {
      stream_.wait();
      request.interrupt.poll();
    }
  }
}

template <class T>
void Runner<T>::enqueue_tile(const Pass& pass, size_t first_run, size_t run_count, const double* seeds) {
  const Run& last = runs_[first_run + run_count - 1];
  Operands<T> operands{};
  operands.first = runs_[first_run].first;
  operands.count = last.first + last.count - operands.first;
  operands.species = arrays_.slots.data();
  operands.seeds = seeds;
  operands.edges = arrays_.list.edges();
  operands.edge_rows = arrays_.edge_values.rows();
  operands.edge_rows.capacity =
      int(std::min<size_t>(operands.edge_rows.capacity, operands.count * size_t(arrays_.list.places_per_atom())));
  operands.states = arrays_.structures.states(arrays_.structure_of.data());
  if (pass.has_edge_values) stream_.clear(operands.edge_rows.count, 1);
  const Extent by_warp{blocks_for(operands.count, kBlockWarps)};
  const Sums results = sums(arrays_.results.data());
  const int* structure_of = arrays_.structure_of.data();

  // The only tile keeps its edges from the first pass to the last.
  // It then sums their adjoints in another order, so deterministic results don't use that.
  const bool alone = run_count == runs_.size() && boundary_runs_ == 0 && !deterministic_;
  const bool is_first = &pass == &schedule_->passes.front(), is_last = &pass == &schedule_->passes.back();
  if (is_first || (!alone && pass.reads_edges)) {
    launcher_.start(stream_, module_["find_edges"], by_warp, kBlockThreads,
                    arrays_.list.tile(operands.first, operands.count), cells(), structure_of, positions(),
                    program_.model->cutoff, program_.model->most_neighbours, arrays_.originals.data(), operands.edges,
                    results.overlap);
    convolutions_.prepare_edges(stream_, operands);
  }
  for (const Step& step : pass.steps) {
    arenas().bind(*schedule_, step, operands);
    weights_.bind(step.kernel, operands);
    networks_.run(step, operands, [&](const Operands<T>& part) { enqueue_step(step, part, first_run, run_count); });
  }
  if (alone ? is_last : pass.writes_edge_adjoints) {
    // The order of deterministic sums must not depend on the size.
    const size_t shares = deterministic_ || operands.count > kFewAtoms ? 1 : kEdgeShares;
    launcher_.start(stream_, module_["collect_forces"], {by_warp.x, shares}, kBlockThreads, operands, structure_of,
                    results);
  }
}

template <class T>
void Runner<T>::enqueue_step(const Step& step, const Operands<T>& operands, size_t first_run, size_t run_count) {
  if (std::holds_alternative<Convolution>(program_.kernels[step.kernel])) {
    return convolutions_.launch(stream_, step, operands);
  }
  const Launcher& launcher = weights_.folded() ? *folded_launcher_ : launcher_;
  launcher.launch(stream_, step, operands, arrays_.runs.data() + first_run, int(run_count));
}

template <class T>
void Runner<T>::sum_over_structures(int buffer, const Request& request) {
  const Rows<T> rows = whole_rows(buffer);
  if (program_.model->coulomb_sums.count(buffer / 2)) {
    const DeviceCoulomb::Call call{cells(), positions(), sums(arrays_.results.data()), request.gather};
    return coulomb_.apply(buffer / 2, buffer % 2 == 1, rows, call);
  }
  arrays_.structures.sum(module_, stream_, rows);
  if (!request.gather) return;
  arrays_.structures.sum_over_domains(module_, stream_, rows, composition_->owned, program_.packings[buffer / 2],
                                      request.gather);
}

template <class T>
void Runner<T>::exchange(const std::vector<int>& buffers, freshet_direction direction, const Request& request) {
  if (!request.exchange) return;
  for (const int buffer : buffers) {
    // The pass before may have started it.
    if (!arrays_.halo.is_under_way()) start_exchange(buffer, direction, request);
    arrays_.halo.finish(module_, stream_);
  }
}

template <class T>
void Runner<T>::start_exchange(int buffer, freshet_direction direction, const Request& request) {
  arrays_.halo.start(module_, stream_, program_, buffer, whole_rows(buffer), direction, request.exchange);
}

template <class T>
void Runner<T>::deliver(Output& output) const {
  const Sums staged = sums(arrays_.staged_results.data());
  if (const Word overlap = *staged.overlap) {
    const int first = int(overlap >> 32) - 1, second = int(overlap & 0xFFFFFFFF);
    if (second < 0) throw Surplus{first};
    throw Overlap{first, second};
  }
  // These come first: in deterministic results they add up exactly, however many copies there are.
  const double* copy = staged.total_virials;
  for (size_t first = 0; first < output.total_virials.size(); first += 6) {
    for (int i = 0; i < 6 * staged.virial_copies; ++i) output.total_virials[first + i % 6] += *copy++;
  }
  if (deterministic_) {
    for (Offset i = 0; i < staged.fine_parts; ++i) staged.forces[i] += staged.forces[staged.fine_parts + i];
    for (size_t i = 0; i < 6 * rows_; ++i)
      output.total_virials[6 * size_t(composition_->structure_of[i / 6]) + i % 6] += staged.virials[i];
  }
  std::copy_n(staged.energies, output.energies.size(), output.energies.begin());
  std::copy_n(staged.forces, output.forces.size(), output.forces.begin());
  std::copy_n(staged.virials, output.virials.size(), output.virials.begin());
}

template <class T>
void Runner<T>::read_output(const NamedOutput& output, double* rows) {
  arrays_.structures.read_rows(module_, stream_, whole_rows(2 * output.value), composition_->owned,
                               program_.packings[output.value], rows);
}

template class Runner<float>;
template class Runner<double>;

}  // namespace freshet::cuda
