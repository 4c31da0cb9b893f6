#pragma once

#include <algorithm>
#include <limits>

#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/launcher.hpp"

namespace freshet::cuda {

// The GPU's copy of a Motion. Between a load and a store, only the replicas cross the bus.
class DeviceMotion {
 public:
  void load(const Stream& stream, const Motion& host, size_t replicas, size_t particles) {
    replica_count_ = replicas;
    particle_count_ = particles;
    integrator_ = host.integrator;
    replicas_.grow(replicas);
    staged_replicas_.grow(replicas);
    particles_.grow(particles);
    next_positions_.grow(3 * particles);
    listings_.grow(particles);
    limits_.grow(1);
    until_ = -1;
    std::for_each_n(host.replicas, replicas, [](Replica& replica) { replica.rounds = 0; });
    stream.upload(replicas_.data(), host.replicas, replicas);
    stream.upload(particles_.data(), host.particles, particles);
    stream.upload(next_positions_.data(), host.next_positions, 3 * particles);
  }

  void store(const Stream& stream, const Motion& host) const {
    stream.download(host.replicas, replicas_.data(), replica_count_);
    stream.download(host.particles, particles_.data(), particle_count_);
    stream.download(host.next_positions, next_positions_.data(), 3 * particle_count_);
    stream.wait();
  }

  // The last step is kept on the device, so that a recorded step serves for all.
  void aim_at(const Stream& stream, const Motion& host, Offset until) {
    const auto needs_host = [](const Replica& replica) { return replica.needs_host(); };
    if (until == until_ && std::none_of(host.replicas, host.replicas + replica_count_, needs_host)) return;
    until_ = until;
    const StepLimits limits{until, std::numeric_limits<Offset>::max()};
    stream.upload(limits_.data(), &limits, 1);
  }

  void fetch_replicas(const Launcher& launcher, const Stream& stream) const {
    launcher.download(stream, staged_replicas_, replicas_.data(), replica_count_);
  }
  // Once the fetch is over.
  void copy_replicas(const Motion& host) const { std::copy_n(staged_replicas_.data(), replica_count_, host.replicas); }

  ResidentMotion arguments(const Grid* grids, Cell* cells, double* positions) const {
    const Motion motion{integrator_, replicas_.data(), particles_.data(), next_positions_.data()};
    return {motion, limits_.data(), grids, listings_.data(), cells, positions};
  }

  size_t memory() const { return replicas_.bytes() + particles_.bytes() + next_positions_.bytes() + listings_.bytes(); }

 private:
  size_t replica_count_ = 0, particle_count_ = 0;
  Integrator integrator_{};
  Offset until_ = -1;
  DeviceArray<StepLimits> limits_;
  DeviceArray<Replica> replicas_;
  PinnedArray<Replica> staged_replicas_;
  DeviceArray<Particle> particles_;
  DeviceArray<double> next_positions_;
  DeviceArray<Listing> listings_;
};

}  // namespace freshet::cuda
