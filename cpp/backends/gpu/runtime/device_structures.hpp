#pragma once

#include <numeric>

#include "backends/gpu/kernels/arguments.hpp"
#include "backends/gpu/runtime/device.hpp"
#include "model/composition.hpp"
#include "model/model.hpp"

namespace freshet::cuda {

// What values of structures need on the device: the charges and spins, and each structure's atoms.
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

  size_t memory() const { return state_of_.bytes() + state_rows_.bytes() + starts_.bytes() + members_.bytes(); }

 private:
  size_t structures_ = 0;
  DeviceArray<int> state_of_, starts_, members_;
  DeviceArray<T> state_rows_;
};

}  // namespace freshet::cuda
