// How the Runner queues a force call's passes, tile by tile. Part of runner.cpp.
#pragma once

#include <algorithm>

#include "backends/gpu/runtime/runner.hpp"

namespace freshet::cuda {

// The host waits for the GPU after this many tiles, so that an interrupt finds little work queued.
constexpr int kTilesBetweenPolls = 16;
// Up to this many atoms leave most of a GPU idle with a warp each.
constexpr int kFewAtoms = 1024;

template <class T>
Arenas<T> Runner<T>::arenas() const {
  const DeviceEdgeValues<T>& edges = arrays_.edge_values;
  return {arrays_.whole.data(),
          arrays_.tile.data(),
          deterministic_ ? arrays_.exact.data() : nullptr,
          rows_,
          tile_rows_,
          edges.values(),
          size_t(edges.rows().capacity),
          edges.kept(),
          size_t(composition_->owned),
          size_t(arrays_.list.places_per_atom())};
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
  // The maps on a tile's edges have one set of weights. Kept values need the same tiles in every pass.
  const auto mixture = [&](size_t run) { return composition_->mixture_of_atom(runs_[run].first); };
  for (size_t run = first_run + 1; pass.has_edge_values && run < end_run; ++run) {
    if (mixture(run) == mixture(first_run) && (run != boundary_runs_ || schedule_->kept_edge_width == 0)) continue;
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
  if (pass.has_edge_values && program_.model->pair_basis) stream_.clear(operands.edge_rows.count, 1);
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

}  // namespace freshet::cuda
