// The Runner's choice of a tile and a schedule, and its arrays for them. Part of runner.cpp.
#pragma once

#include <algorithm>

#include "backends/gpu/runtime/runner.hpp"

namespace freshet::cuda {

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
constexpr size_t kFrameTileBytes = size_t(8) << 30;
// The shares of the memory that may be in use with all of them kept for the backward sweep, and with all but a
// rotation's weights, which are cheap to compute again. Domains may share a GPU and choose at once, so they take less.
constexpr double kShareForAll = 1.0 / 4, kShareForMost = 1.0 / 2, kDomainsPart = 1.0 / 4;

inline size_t usable_device_memory() {
  // The driver rounds allocations up, and needs room of its own.
  constexpr size_t kReserve = size_t(64) << 20;
  const size_t free = free_device_memory();
  return free - std::min(free, kReserve);
}

template <class T>
size_t Runner<T>::available_memory() const {
  return plan_.available(memory(), usable_device_memory);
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
  return {runs, atoms, atoms * places, schedule.edge_width, composition_->owned * places * schedule.kept_edge_width};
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
  if (bytes > kRoomyShare * available_memory()) set_tile(false);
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

// For values of edges in their frames. It asks for the free memory once, and also sets the tile.
template <class T>
MemoryPlan::Choice Runner<T>::choose_keeping(EdgeTile<T>& tile) const {
  const size_t available = available_memory(), tile_bytes = std::min(kFrameTileBytes, size_t(kRoomyShare * available));
  for (const auto& [schedule, share] : keeping_) {
    const double room = share * (composition_->is_domain ? kDomainsPart : 1) * available;
    tile = edge_tile(schedule, tile_bytes);
    if (footprint(schedule, tile).total() <= room) return {&schedule, false, false};
  }
  return choose_schedule(tile_bytes, tile);
}

template <class T>
void Runner<T>::allocate() {
  stream_.wait();
  forget_replay();
  choose_tile();
  EdgeTile<T> tile{};
  MemoryPlan::Choice choice{};
  try {
    choice = keeping_.empty() ? choose_schedule(kEdgeTileBytes, tile) : choose_keeping(tile);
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
  if (tile.rows > 0) arrays_.edge_values.allocate(tile);
  arrays_.list.allocate();
  arrays_.whole.grow(rows_ * schedule_->whole_width);
  arrays_.tile.grow(tile_rows_ * schedule_->tile_width);
  arrays_.exact.grow(exact_size(*schedule_));
  convolutions_.allocate(stream_, weights_, convolution_load());
  networks_.allocate(weights_, tile.atoms, arrays_.list.places_per_atom());
}

template <class T>
size_t Runner<T>::exact_size(const Schedule& schedule) const {
  return deterministic_ ? rows_ * schedule.exact_width : 0;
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

}  // namespace freshet::cuda
