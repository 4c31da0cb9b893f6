#pragma once

#include <functional>

#include "model/composition.hpp"
#include "plan/kernel_weights.hpp"
#include "plan/table_store.hpp"

namespace freshet {

// A program's matrices and radial tables, for the elements that have occurred and the pairs that have met.
//
// An element gets the next slot when it first occurs, and kernels know it by that. Slots only say where weights are:
// atoms and edges are ordered by the composition's species, so no sum depends on earlier calls.
template <class T>
class Weights {
 public:
  // Both must outlive it.
  Weights(const Program& program, WeightMemory& memory) : program_(program), memory_(memory) {}

  // Adds what these atoms need, which may move any array. `available` gives the bytes that the back end may hold.
  // It may be called again after any exception, and must be.
  void prepare(const Composition& composition, std::function<size_t()> available, ThreadPool& pool,
               const Interrupt& interrupt);
  // Gives up the spare bytes, which may move the tables. Slots stay.
  void trim();

  // Of each row of the composition. This is what kernels get as the species.
  const std::vector<int>& slots() const { return slot_of_row_; }

  void bind(int kernel, Operands<T>& operands) const {
    const Entry& entry = entries_[kernel];
    operands.weights = entry.weights.data();
    operands.table = entry.table < 0 ? RadialTable<T>{nullptr, nullptr, nullptr, int(slot_of_element_.size()), 0}
                                     : tables_[entry.table].view(entry.first_column);
  }

  WeightBytes bytes() const;

 private:
  // One for each kernel.
  struct Entry {
    WeightLayout layout;
    WeightArray<T> weights;
    int table = -1, first_column = 0;
  };

  void start();
  void add_elements(const std::vector<int>& elements, const Interrupt& interrupt);
  void add_blocks(size_t kernel, const std::vector<int>& elements, const Interrupt& interrupt);
  void find_pairs(const Composition& composition);
  void clear();

  const Program& program_;
  WeightMemory& memory_;
  std::vector<Entry> entries_;
  std::vector<TableStore<T>> tables_;
  std::vector<int> element_of_slot_;
  std::vector<int> slot_of_element_;  // -1 if it has none; empty before the start
  std::vector<int> slot_of_row_;
  std::vector<ElementPairPlace> pairs_;
};

}  // namespace freshet
