#pragma once

#include <map>

#include "plan/radial_functions.hpp"
#include "plan/weight_memory.hpp"
#include "support/thread_pool.hpp"

namespace freshet {

// Two of the model's elements, and the index of their span in a RadialTable.
struct ElementPairPlace {
  int receiver, sender, place;
};

// The memory that tables may use. It is only asked for when one has to grow.
struct TableRoom {
  std::function<size_t()> available;  // to the back end, with what it holds
  size_t row_bytes;                   // of all the program's tables together
};

// Calls fit(index, poll) for each index below `count`. One fit can take seconds, so an interrupt stops all threads in
// the middle of theirs.
void run_fits(int count, ThreadPool& pool, const Interrupt& interrupt,
              const std::function<void(int, const Poll&)>& fit);

// One radial table. A pair of elements is fitted when it first meets, and its rows are appended. Pairs with equal
// functions share their rows. After any exception, cover() may be called again.
template <class T>
class TableStore {
 public:
  TableStore(RadialFunctions functions, int elements, WeightMemory& memory);
  TableStore(TableStore&&) = default;

  // Makes these the pairs that are needed, and fits the new ones. The arrays may move.
  void cover(const std::vector<ElementPairPlace>& pairs, const TableRoom& room, ThreadPool& pool,
             const Interrupt& interrupt);
  // Gives up all spare bytes. The arrays move.
  void trim();

  // Its columns from this one on, which must start a group.
  RadialTable<T> view(int first_column) const {
    const size_t rows = knots_.size();
    return {spans_.data(), knots_.data(), coefficients_.data() + rows * first_column, elements_, int(rows)};
  }

  const RadialFunctions& functions() const { return functions_; }
  size_t row_bytes() const { return sizeof(T) * (functions_.columns() + 1); }
  WeightBytes bytes() const;

 private:
  struct Fit {
    RadialPair pair;
    SplineSpan span{};  // has no rows unless it is in the table
    bool needed = false;

    size_t places() const { return span.rows > 0 ? span.rows + kSplineOrder : 0; }
  };

  std::vector<Fit*> mark_needed(const std::vector<ElementPairPlace>& pairs);
  void make_room(size_t coming_rows, const TableRoom& room);
  void move(size_t capacity, bool keep_all);
  void append(Fit& fit, const Spline& spline, const std::vector<T>& rows);
  void write_spans();

  RadialFunctions functions_;
  int elements_;
  WeightMemory& memory_;
  std::map<RadialPair, Fit> fits_;
  std::vector<Fit*> fit_at_;  // by place; null for a pair that has never met
  std::vector<Fit*> needed_;
  size_t used_rows_ = 0, needed_rows_ = 0;
  bool spans_are_stale_ = false;
  WeightArray<SplineSpan> spans_;
  WeightArray<T> knots_, coefficients_;
};

}  // namespace freshet
