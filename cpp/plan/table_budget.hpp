// Decides whether new pairs of elements get tables, or the radial networks run for each edge.
//
// Nobody knows how many calls will follow, so this is the ski-rental rule: tables are fitted once the calls without
// them have lost as much time as the fits will take. Times are counted, never measured, so runs repeat.
#pragma once

#include <set>

#include "model/composition.hpp"
#include "plan/table_store.hpp"

namespace freshet {

class TableBudget {
 public:
  // `tables` are those that differ between pairs, and must outlive it. The back end runs `speed` of a network's
  // multiply-adds in a second.
  TableBudget(const Model& model, std::vector<const RadialFunctions*> tables, bool float64, double speed);

  // Whether these atoms are to have tables. If so, their new pairs are paid for.
  bool buy(const std::vector<ElementPairPlace>& pairs, const Composition& composition, const TableRoom& room,
           int threads);
  // The atoms of the last buy() go without, for want of memory.
  void give_up() { price_ = INFINITY; }
  // With the atoms of the last buy(), and no tables.
  void count_calls(int calls) { credit_ += calls * loss_; }
  // Whether buy() would now say yes.
  bool has_saved_enough() const { return price_ <= credit_ + loss_; }

 private:
  struct Table {
    const RadialFunctions* functions;
    double fit_seconds, bytes;  // of one pair
    std::set<RadialPair> paid{};
  };

  size_t elements_;
  std::vector<Table> tables_;
  std::vector<bool> is_paid_;  // by pair of the model's elements
  size_t paid_pairs_ = 0;
  double loss_per_atom_ = 0, paid_bytes_ = 0;
  double credit_, price_ = 0, loss_ = 0;  // in seconds; the loss is one call's
};

}  // namespace freshet
