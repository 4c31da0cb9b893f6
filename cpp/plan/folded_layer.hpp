// A first layer in a small radial basis.
//
// Its input depends only on the sender's element, and a pair's radial weights are combinations of a few dozen
// functions. So a receiver needs only the sums of function x harmonic for each element of senders. All that has
// channels is folded into the linear map that follows, which then depends on the elements at hand.
#pragma once

#include <memory>

#include "math/radial_sums.hpp"
#include "plan/kernel_weights.hpp"
#include "plan/low_rank_fit.hpp"
#include "plan/table_store.hpp"

namespace freshet {

// Where a program has such a layer. Only a division by a scalar may come between the convolution and the map.
struct FoldSite {
  int convolution, map, adjoint_map;  // kernels; there may be no adjoint
  const Linear* linear;
  int value;       // that the map reads
  bool is_direct;  // nothing comes between, so the sums may have a layout of their own
};

std::optional<FoldSite> find_fold_site(const Program& program);
// Widens the convolution's output to the program's widest value, so that it holds the sums of more elements.
void make_room_for_fold(Program& program);

// A fold depends on all elements of a call, so a structure's last bits would depend on the others in its batch.
bool may_fold(bool float64, bool deterministic);

// What a back end gains by folding.
struct FoldUse {
  double map_speed;    // how many multiplications a map does in the time of a convolution's one
  int atoms_per_pair;  // with so many, one call saves as much time as folding takes
};

class FoldedLayer {
 public:
  FoldedLayer(const Program& program, const FoldSite& site, FoldUse use, WeightMemory& memory);

  // Returns whether these atoms, with these elements, are to run the folded layer. It may move the arrays.
  bool prepare(const std::vector<int>& elements, const std::vector<int>& slot_of_element, int atoms, ThreadPool& pool,
               const Interrupt& interrupt);

  // The rest holds after a prepare() that returned true.
  const FoldSite& site() const { return site_; }
  const RadialSums& sums() const { return fold_->sums; }
  // With the folded maps in place of the two others.
  const Program& program() const { return fold_->program; }
  // Changes whenever program() does.
  int version() const { return folds_; }
  void bind(int kernel, Operands<float>& operands) const;

  void clear() { fold_.reset(); }
  size_t bytes() const;

 private:
  struct Basis {
    Piece piece;
    Spline spline;
  };
  struct Fold {
    std::vector<int> elements;
    RadialSums sums;
    Linear linear;
    Program program;
    WeightArray<SplineSpan> spans;
    WeightArray<float> knots, rows, weights[2];
  };

  bool pays(int elements, int rank) const;
  int width_for(int elements, int rank) const;
  int fit_bases(const std::vector<int>& elements, ThreadPool& pool, const Interrupt& interrupt);
  const Basis& basis_of(int receiver, int sender) const;
  void write_table(Fold& fold) const;
  void fold_matrices(Fold& fold, ThreadPool& pool, const Interrupt& interrupt) const;
  void write_maps(Fold& fold, ThreadPool& pool, const Interrupt& interrupt) const;

  const Program& program_;
  const Convolution& kernel_;
  FoldSite site_;
  FoldUse use_;
  WeightMemory& memory_;
  std::optional<LowRankFit> fit_;
  std::map<RadialPair, Basis> bases_;
  std::unique_ptr<Fold> fold_;
  int folds_ = 0;
};

}  // namespace freshet
