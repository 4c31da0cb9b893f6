#pragma once

#include <algorithm>
#include <limits>

#include "backends/gpu/codegen/compiler.hpp"
#include "backends/gpu/codegen/motion_source.hpp"
#include "backends/gpu/kernels/motion_arguments.hpp"
#include "backends/gpu/runtime/launcher.hpp"

namespace freshet::cuda {

// They are the same for all models, and are compiled only once dynamics needs them.
class MotionKernels {
 public:
  explicit MotionKernels(Compiler compiler) : compiler_(std::move(compiler)) {}

  void load(bool with_bonds) {
    with_bonds_ = with_bonds;
    if (!modules_[with_bonds]) modules_[with_bonds].emplace(compiler_.compile({motion_source(with_bonds)})[0]);
  }
  Handle operator[](const char* name) const { return (*modules_[with_bonds_])[name]; }

 private:
  Compiler compiler_;
  std::optional<Module> modules_[2];
  bool with_bonds_ = false;
};

// The GPU's copy of a Motion. Between a load and a store, only the replicas cross the bus.
class DeviceMotion {
 public:
  void load(const Stream& stream, const Motion& host, bool has_committee) {
    std::for_each_n(host.replicas.data, host.replicas.size, [](Replica& replica) { replica.rounds = 0; });
    motion_ = {host.integrator,
               copy(stream, replicas_, host.replicas),
               copy(stream, particles_, host.particles),
               copy(stream, next_positions_, host.next_positions),
               copy(stream, setups_, host.setups),
               copy(stream, springs_, host.springs),
               copy(stream, bonds_, host.bonds),
               copy(stream, colours_, host.colours),
               copy(stream, molecules_, host.molecules),
               copy(stream, members_, host.members),
               copy(stream, ramp_points_, host.ramp_points)};
    staged_replicas_.grow(host.replicas.size);
    listings_.grow(host.particles.size);
    if (has_committee) variances_.grow(host.particles.size);
    limits_.grow(1);
    until_ = -1;
  }

  void store(const Stream& stream, const Motion& host) const {
    stream.download(host.replicas.data, replicas_.data(), host.replicas.size);
    stream.download(host.particles.data, particles_.data(), host.particles.size);
    stream.download(host.next_positions.data, next_positions_.data(), host.next_positions.size);
    stream.wait();
  }

  // The last step is kept on the device, so that a recorded step serves for all.
  void aim_at(const Stream& stream, const Motion& host, Offset until) {
    const auto needs_host = [](const Replica& replica) { return replica.needs_host(); };
    if (until == until_ && std::none_of(host.replicas.data, host.replicas.data + host.replicas.size, needs_host))
      return;
    until_ = until;
    const StepLimits limits{until, std::numeric_limits<Offset>::max()};
    stream.upload(limits_.data(), &limits, 1);
  }

  void fetch_replicas(const Launcher& launcher, const Stream& stream) const {
    launcher.download(stream, staged_replicas_, replicas_.data(), motion_.replicas.size);
  }
  // Once the fetch is over.
  void copy_replicas(const Motion& host) const {
    std::copy_n(staged_replicas_.data(), host.replicas.size, host.replicas.data);
  }

  ResidentMotion arguments(const Grid* grids, Cell* cells, double* positions) const {
    return {motion_, limits_.data(), grids, listings_.data(), cells, positions};
  }
  double* variances() const { return variances_.data(); }

  size_t memory() const {
    return replicas_.bytes() + particles_.bytes() + next_positions_.bytes() + setups_.bytes() + springs_.bytes() +
           bonds_.bytes() + colours_.bytes() + molecules_.bytes() + members_.bytes() + ramp_points_.bytes() +
           listings_.bytes() + variances_.bytes();
  }

 private:
  template <class T, class Entry>
  static Table<Entry> copy(const Stream& stream, DeviceArray<T>& device, const Table<Entry>& host) {
    device.grow(host.size);
    stream.upload<T>(device.data(), host.data, host.size);
    return {device.data(), host.size};
  }

  Motion motion_{};
  Offset until_ = -1;
  DeviceArray<StepLimits> limits_;
  DeviceArray<Replica> replicas_;
  PinnedArray<Replica> staged_replicas_;
  DeviceArray<Particle> particles_;
  DeviceArray<double> next_positions_, variances_;
  DeviceArray<Setup> setups_;
  DeviceArray<Spring> springs_;
  DeviceArray<Bond> bonds_;
  DeviceArray<Slice> colours_;
  DeviceArray<Molecule> molecules_;
  DeviceArray<Member> members_;
  DeviceArray<RampPoint> ramp_points_;
  DeviceArray<Listing> listings_;
};

}  // namespace freshet::cuda
