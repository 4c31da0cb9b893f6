// Molecular dynamics between two force calls. Each replica has a block. The source defines kWithBonds first.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/warp.hpp"
#include "backends/gpu/kernels/motion_arguments.hpp"
#include "math/motion.hpp"

namespace freshet::cuda {

struct BlockTeam {
  static constexpr bool kMayHaveBonds = kWithBonds;

  FRESHET_INLINE int rank() const { return threadIdx.x; }
  FRESHET_INLINE int size() const { return kMotionThreads; }
  FRESHET_INLINE void wait() const { __syncthreads(); }
  FRESHET_INLINE bool any(bool value) const { return __syncthreads_or(value); }

  FRESHET_INLINE double most(double value) const {
    __shared__ double of_warp[kMotionThreads / kWarp];
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value = fmax(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    if (lane() == 0) of_warp[warp_in_block()] = value;
    __syncthreads();
    for (const double other : of_warp) value = fmax(value, other);
    __syncthreads();
    return value;
  }

  // Every thread adds in the same order, and so gets the same bits.
  template <int N>
  FRESHET_INLINE void sum(double (&values)[N]) const {
    __shared__ double of_warp[N][kMotionThreads / kWarp];
    FRESHET_UNROLL
    for (int i = 0; i < N; ++i) {
      const double total = warp_sum(values[i]);
      if (lane() == 0) of_warp[i][warp_in_block()] = total;
    }
    __syncthreads();
    FRESHET_UNROLL
    for (int i = 0; i < N; ++i) {
      values[i] = 0;
      for (const double part : of_warp[i]) values[i] += part;
    }
    __syncthreads();
  }
};

// Gives the list's kernels the next positions, for a list that is about to be built.
extern "C" __global__ void wrap_replicas(const ResidentMotion resident) {
  const Slice own = resident.motion.setups[blockIdx.x].particles;
  const Grid& grid = resident.grids[blockIdx.x];
  for (int i = own.first + threadIdx.x; i < own.first + own.count; i += kMotionThreads) {
    const Listing listing = Listing::of(grid, &resident.motion.next_positions[3 * Offset(i)]);
    resident.listings[i] = listing;
    for (int a = 0; a < 3; ++a)
      resident.positions[3 * Offset(resident.motion.particles[i].slot) + a] = listing.position[a];
  }
  if (threadIdx.x == 0) resident.cells[blockIdx.x] = grid.cell;
}

// Takes one more member of a committee into the mean of the `earlier` ones, and into each force's variance, by
// Welford's update. Each thread has one atom, and one entry of the virials.
extern "C" __global__ void average_member(const Sums mean, const Sums member, int earlier, int atoms, int virials,
                                          double* variances) {
  const int i = blockIdx.x * kBlockThreads + threadIdx.x;
  const double share = 1.0 / (earlier + 1);
  if (i < virials) mean.total_virials[i] += share * (member.total_virials[i] - mean.total_virials[i]);
  if (i >= atoms) return;
  mean.energies[i] += share * (member.energies[i] - mean.energies[i]);
  double square = 0;
  for (Offset a = 3 * Offset(i); a < 3 * Offset(i) + 3; ++a) {
    const double excess = member.forces[a] - mean.forces[a];
    mean.forces[a] += share * excess;
    square += excess * excess;
  }
  variances[i] = (1 - share) * ((earlier > 1 ? variances[i] : 0) + share * square);
}

extern "C" __global__ void __launch_bounds__(kMotionThreads)
    move_replicas(const ResidentMotion resident, NextForces next, const Word* overlap, double cutoff) {
  follow_previous_kernel();
  const Motion& motion = resident.motion;
  const int index = blockIdx.x;
  const BlockTeam team;
  Replica replica = motion.replicas[index];
  // Another block may set the limit to this very round, which does not stop this one.
  if (++replica.rounds > resident.limits->last_round) return;
  next.usable = *overlap == 0;
  take_step(team, motion, index, next, resident.limits->until, replica);

  const Grid& grid = resident.grids[index];
  const Placement placement = Placement::of(grid, replica.next_cell);
  const Slice own = motion.setups[index].particles;
  double most_moved = 0, longest_step = 0;
  for (int i = own.first + team.rank(); i < own.first + own.count; i += team.size()) {
    double* position = resident.positions + 3 * Offset(motion.particles[i].slot);
    double step[3] = {position[0], position[1], position[2]};
    most_moved =
        fmax(most_moved, placement.place(resident.listings[i], &motion.next_positions[3 * Offset(i)], position));
    add_scaled(step, -1, position);
    longest_step = fmax(longest_step, dot(step, step));
  }
  most_moved = team.most(most_moved);
  longest_step = team.most(longest_step);
  if (team.rank() != 0) return;
  replica.list_expired = !placement.keeps_all_pairs(grid, cutoff, most_moved);
  replica.spare_steps = (placement.reach(grid, most_moved) - cutoff) / (2 * sqrt(longest_step));
  if (replica.needs_host()) resident.limits->last_round = replica.rounds;
  resident.cells[index] = placement.cell;
  motion.replicas[index] = replica;
}

}  // namespace freshet::cuda
