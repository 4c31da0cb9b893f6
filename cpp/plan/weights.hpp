#pragma once

#include <climits>
#include <functional>

#include "model/composition.hpp"
#include "plan/direct_networks.hpp"
#include "plan/folded_layer.hpp"
#include "plan/kernel_weights.hpp"
#include "plan/low_rank_store.hpp"
#include "plan/so2_weights.hpp"
#include "plan/table_budget.hpp"

namespace freshet {

// How a convolution gets its radial weights.
enum class ConvolutionPlan { splines, low_rank, folded };

// How a back end runs radial networks for each edge.
struct DirectUse {
  double speed;  // in multiply-adds a second
  bool tensor_cores;
};

// The plans that a back end can run besides splines. All but the first are for float32.
struct Shortcuts {
  std::optional<DirectUse> direct;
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
      : program_(program), memory_(memory), shortcuts_(std::move(shortcuts)), so2_(program, memory) {}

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

  // The networks that stand in for tables, for the atoms of the last prepare(); or null.
  const DirectNetworks<T>* direct() const { return is_direct_ ? &*direct_ : nullptr; }
  // Changes whenever their maps do.
  int direct_version() const { return direct_version_; }
  // The work memory that they may take.
  size_t chunk_bytes() const { return chunk_bytes_; }
  void count_calls(int calls) {
    if (is_direct_) budget_->count_calls(calls);
  }
  // Whether prepare() would now fit tables in their place.
  bool tables_are_due() const { return is_direct_ && budget_->has_saved_enough(); }

  // Of each row of the composition. This is what kernels get as the species.
  const std::vector<int>& slots() const { return slot_of_row_; }

  // The operands' tile must be set, and its atoms must have one mixture of experts.
  void bind(int kernel, Operands<T>& operands) const {
    const Entry& entry = entries_[kernel];
    const T* merged = so2_.of(kernel, operands.first);
    operands.weights = merged ? merged : entry.weights.data();
    operands.table = entry.table < 0 ? RadialTable<T>{nullptr, nullptr, nullptr, int(slot_of_element_.size()), 0}
                                     : tables_[entry.table].view(entry.first_column);
    if constexpr (sizeof(T) == 4) {
      if (is_folded_) fold_->bind(kernel, operands);
    }
  }

  WeightBytes bytes() const;

 private:
  // One for each kernel.
  struct Entry : TableReader {
    WeightLayout layout;
    WeightArray<T> weights;
    ConvolutionPlan plan = ConvolutionPlan::splines;
    std::unique_ptr<LowRankStore> low_rank;  // made at first use
  };

  void start();
  void add_elements(const std::vector<int>& elements, const Interrupt& interrupt);
  void add_blocks(size_t kernel, const std::vector<int>& elements, const Interrupt& interrupt);
  void find_pairs(const Composition& composition);
  void start_direct(const TableRoom& room);
  bool runs_directly(int table) const { return is_direct_ && tables_[table].functions().may_run_directly(); }
  void cover(const Composition& composition, const TableRoom& room, ThreadPool& pool, const Interrupt& interrupt);
  void choose_plans(const Composition& composition, const TableRoom& room, ThreadPool& pool,
                    const Interrupt& interrupt);
  void clear();

  const Program& program_;
  WeightMemory& memory_;
  Shortcuts shortcuts_;
  So2Weights<T> so2_;
  int most_atoms_with_shortcuts_ = INT_MAX;
  std::optional<FoldedLayer> fold_;
  bool is_folded_ = false;
  std::vector<Entry> entries_;
  std::vector<TableStore<T>> tables_;
  std::optional<TableBudget> budget_;  // if there is a choice
  std::optional<DirectNetworks<T>> direct_;
  bool is_direct_ = false;
  int direct_version_ = 0;
  size_t chunk_bytes_ = 0;
  std::vector<int> element_of_slot_;
  std::vector<int> slot_of_element_;  // -1 if it has none; empty before the start
  std::vector<int> slot_of_row_;
  std::vector<ElementPairPlace> pairs_;
  int most_senders_ = 0;  // the elements of one structure
};

}  // namespace freshet
