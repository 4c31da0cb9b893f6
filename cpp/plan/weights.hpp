#pragma once

#include <climits>
#include <functional>

#include "model/composition.hpp"
#include "plan/folded_layer.hpp"
#include "plan/kernel_weights.hpp"
#include "plan/low_rank_store.hpp"
#include "plan/table_store.hpp"

namespace freshet {

// How a convolution gets its radial weights.
enum class ConvolutionPlan { splines, low_rank, folded };

// The plans that a back end can run besides splines. They are for float32.
struct Shortcuts {
  std::optional<FoldUse> fold;
  std::map<int, LowRankUse> low_rank;  // by kernel
  int few_atoms = 0;                   // with fewer, a low rank pays whatever the count of instructions
};

// A program's matrices and radial tables, for the elements that have occurred and the pairs that have met.
//
// An element gets the next slot when it first occurs, and kernels know it by that. Slots only say where weights are:
// atoms and edges are ordered by the composition's species, so no sum depends on earlier calls.
template <class T>
class Weights {
 public:
  // Both must outlive it.
  Weights(const Program& program, WeightMemory& memory, Shortcuts shortcuts)
      : program_(program), memory_(memory), shortcuts_(std::move(shortcuts)) {}

  // Adds what these atoms need, which may move any array. `available` gives the bytes that the back end may hold.
  // It may be called again after any exception, and must be.
  void prepare(const Composition& composition, std::function<size_t()> available, ThreadPool& pool,
               const Interrupt& interrupt);
  // Gives up the spare bytes, which may move the tables. Slots stay.
  void trim();
  // Frees the shortcuts' memory, and keeps to splines for about so many atoms. Returns whether it held any. If so,
  // prepare() is due.
  bool give_up_shortcuts(int atoms);

  // These four hold for the atoms of the last prepare().
  ConvolutionPlan plan_of(int kernel) const { return entries_[kernel].plan; }
  const LowRankStore& low_rank(int kernel) const { return *entries_[kernel].low_rank; }
  const FoldedLayer* folded() const { return is_folded_ ? &*fold_ : nullptr; }
  // Its kernels are the ones to run. Only the shapes of a folded layer's maps differ from the given program's.
  const Program& program() const { return is_folded_ ? fold_->program() : program_; }

  // Of each row of the composition. This is what kernels get as the species.
  const std::vector<int>& slots() const { return slot_of_row_; }

  void bind(int kernel, Operands<T>& operands) const {
    const Entry& entry = entries_[kernel];
    operands.weights = entry.weights.data();
    operands.table = entry.table < 0 ? RadialTable<T>{nullptr, nullptr, nullptr, int(slot_of_element_.size()), 0}
                                     : tables_[entry.table].view(entry.first_column);
    if constexpr (sizeof(T) == 4) {
      if (is_folded_) fold_->bind(kernel, operands);
    }
  }

  WeightBytes bytes() const;

 private:
  // One for each kernel.
  struct Entry {
    WeightLayout layout;
    WeightArray<T> weights;
    int table = -1, first_column = 0;
    ConvolutionPlan plan = ConvolutionPlan::splines;
    std::unique_ptr<LowRankStore> low_rank;  // made at first use
  };

  void start();
  void add_elements(const std::vector<int>& elements, const Interrupt& interrupt);
  void add_blocks(size_t kernel, const std::vector<int>& elements, const Interrupt& interrupt);
  void find_pairs(const Composition& composition);
  void choose_plans(const Composition& composition, const TableRoom& room, ThreadPool& pool,
                    const Interrupt& interrupt);
  void clear();

  const Program& program_;
  WeightMemory& memory_;
  Shortcuts shortcuts_;
  int most_atoms_with_shortcuts_ = INT_MAX;
  std::optional<FoldedLayer> fold_;
  bool is_folded_ = false;
  std::vector<Entry> entries_;
  std::vector<TableStore<T>> tables_;
  std::vector<int> element_of_slot_;
  std::vector<int> slot_of_element_;  // -1 if it has none; empty before the start
  std::vector<int> slot_of_row_;
  std::vector<ElementPairPlace> pairs_;
  int most_senders_ = 0;  // the elements of one structure
};

}  // namespace freshet
