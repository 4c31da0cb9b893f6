// One convolution's LowRankTable, for the pairs of elements that have met.
#pragma once

#include "math/low_rank.hpp"
#include "plan/low_rank_fit.hpp"
#include "plan/table_store.hpp"

namespace freshet {

// What a back end's kernel wants of the table, and what it gains by it.
struct LowRankUse {
  // The first of 32 columns for each path that it reads, or -1 for zeros. A matrix product takes two of these.
  std::vector<int> columns;
  double speed_up;  // over a spline of all columns, by a count of instructions, if no tile has empty places
};

// A pair has pieces of its own, unless a receiver has many kinds of senders. Then those with similar Agnesi lengths
// share their pieces and matrices, so that tiles stay full. After any exception, cover() may be called again.
class LowRankStore {
 public:
  LowRankStore(RadialFunctions functions, LowRankUse use, const Model& model, WeightMemory& memory);

  // Fits the new pairs, which may move the arrays. No structure has more than `senders` elements.
  // Returns whether the table holds all pairs within the tolerance and within the memory.
  bool cover(const std::vector<ElementPairPlace>& pairs, int senders, const TableRoom& room, ThreadPool& pool,
             const Interrupt& interrupt);

  // These two are for the pairs of the last cover(), and a typical density of atoms.
  bool pays() const { return pays_; }
  int most_pieces() const { return most_pieces_; }  // that one receiver's edges can lie in

  LowRankTable view() const;
  size_t bytes() const;

 private:
  // A range of Agnesi lengths, as powers of a fixed ratio. An empty one stands for a pair's own pieces.
  using Range = std::pair<int, int>;
  using Key = std::pair<RadialPair, Range>;
  struct Entry {
    SplineSpan spline;
    PieceSpan pieces;  // none if the fit has failed
  };
  struct Shared {
    Pieces pieces;
    PieceSpan span;
  };
  struct Packed {
    std::vector<float> knots, rows, starts;
    std::vector<unsigned> matrices;
  };
  template <class T>
  struct Appended {
    WeightArray<T> array;
    size_t used = 0;
  };

  void clear();
  std::vector<Key> keys_of(const std::vector<ElementPairPlace>& pairs, int senders) const;
  void add_ranges(const std::vector<Key>& keys, ThreadPool& pool, const Interrupt& interrupt);
  bool add_pairs(const std::vector<Key>& keys, const TableRoom& room, ThreadPool& pool, const Interrupt& interrupt);
  Packed fit(const Key& key, const Poll& poll) const;
  void pack_matrices(const Pieces& pieces, Packed& packed) const;
  void write_scales();
  void reserve(const std::vector<Packed>& coming, double times);
  Entry append(const Packed& packed);
  void count_cost(const std::vector<ElementPairPlace>& pairs, const std::vector<Key>& keys, int senders);

  LowRankFit fit_;
  LowRankUse use_;
  int elements_;
  double cutoff_;
  WeightMemory* memory_;
  std::map<Key, Entry> entries_;
  std::map<Range, Shared> ranges_;
  std::vector<float> host_starts_;
  WeightArray<SplineSpan> spline_spans_;
  WeightArray<PieceSpan> piece_spans_;
  WeightArray<float> scales_;
  Appended<float> knots_, rows_, starts_;
  Appended<unsigned> matrices_;
  bool pays_ = false;
  bool is_too_large_ = false;  // it is not tried again, as a batch would do that in every step
  int most_pieces_ = 0;
};

}  // namespace freshet
