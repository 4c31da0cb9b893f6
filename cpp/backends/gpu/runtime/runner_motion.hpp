// The Runner's MD steps. Part of runner.cpp.
#pragma once

#include <algorithm>

#include "backends/gpu/runtime/runner.hpp"

namespace freshet::cuda {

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

}  // namespace freshet::cuda
