#include "backends/gpu/runtime/runner.hpp"

#include <algorithm>
#include <cstring>

#include "backends/gpu/runtime/runner_memory.hpp"
#include "backends/gpu/runtime/runner_motion.hpp"
#include "backends/gpu/runtime/runner_passes.hpp"

namespace freshet::cuda {
namespace {

constexpr int kVirialCopies = 32;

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
  if (program.has_edge_values() && !program.model->pair_basis) {
    keeping_ = {{make_schedule(program, {false, false, KeptEdges::all}, 0), kShareForAll},
                {make_schedule(program, {false, false, KeptEdges::all_but_weights}, 0), kShareForMost}};
  }
}

template <class T>
void Runner<T>::prepare_weights(const Composition& composition, const Interrupt& interrupt) {
  ThreadPool pool(host_threads_);  // starts no thread unless there is a pair to fit
  weights_.prepare(composition, [&] { return available_memory(); }, pool, interrupt);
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
