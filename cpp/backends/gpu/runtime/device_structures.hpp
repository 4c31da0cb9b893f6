#pragma once

#include <numeric>

#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/device.hpp"
#include "model/composition.hpp"
#include "plan/program.hpp"

namespace freshet::cuda {

// What values of structures need on the device: the charges and spins, and each structure's atoms. It also reads
// outputs.
template <class T>
class DeviceStructures {
 public:
  void set_atoms(const Stream& stream, const Model& model, const Composition& composition) {
    if (model.charge_and_spin()) {
      stream.assign(state_of_, composition.state_of);
      stream.assign(state_rows_, composition.padded_state_rows<T>(kWarp));
    }
    if (!model.sums_over_structures()) return;
    structures_ = composition.structures;
    std::vector<int> starts(structures_ + 1), members(composition.owned);
    for (int atom = 0; atom < composition.owned; ++atom) ++starts[composition.structure_of[atom] + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    stream.assign(starts_, starts);
    for (int atom = 0; atom < composition.owned; ++atom) members[starts[composition.structure_of[atom]]++] = atom;
    stream.assign(members_, members);
  }

  StateRows<T> states(const int* structure_of) const { return {structure_of, state_of_.data(), state_rows_.data()}; }

  void sum(const Module& module, const Stream& stream, Rows<T> rows) const {
    stream.launch(module["sum_over_structures"], {structures_, size_t(rows.stride / kWarp)}, kSumWarps * kWarp,
                  starts_.data(), members_.data(), rows);
  }

  // Follows sum() in a domain, whose `count` rows then hold its own part.
  void sum_over_domains(const Module& module, const Stream& stream, Rows<T> rows, size_t count, const Packing& packing,
                        const AllGather& gather) const {
    std::vector<T> total(rows.stride);
    stream.download(total.data(), rows.data, total.size());
    stream.wait();
    packing.sum_over_domains(total.data(), gather);
    stream.clear(rows.data, count * rows.stride);
    stream.upload(rows.data, total.data(), total.size());
    sum(module, stream, rows);
  }

  // Only the entries that are not padding cross the bus.
  void read_rows(const Module& module, const Stream& stream, Rows<T> rows, int count, const Packing& packing,
                 double* result) {
    const size_t size = size_t(count) * packing.width;
    stream.assign(columns_, packing.columns);
    packed_.grow(size);
    staged_.grow(size);
    stream.launch(module["copy_halo"], {blocks_for(count, kBlockWarps)}, kBlockThreads,
                  HaloCopy<T>{HaloMode::pack, rows, nullptr, 0, count, columns_.data(), int(packing.columns.size()),
                              packing.width, packed_.data()},
                  static_cast<const int*>(nullptr));
    stream.download(staged_.data(), packed_.data(), size);
    stream.wait();
    std::copy_n(staged_.data(), size, result);
  }

  size_t memory() const {
    return state_of_.bytes() + state_rows_.bytes() + starts_.bytes() + members_.bytes() + packed_.bytes();
  }

 private:
  size_t structures_ = 0;
  DeviceArray<int> state_of_, starts_, members_, columns_;
  DeviceArray<T> state_rows_, packed_;
  PinnedArray<T> staged_;
};

}  // namespace freshet::cuda
