#pragma once

#include <list>
#include <map>

#include "model/composition.hpp"
#include "plan/program.hpp"
#include "plan/weight_memory.hpp"
#include "support/thread_pool.hpp"

namespace freshet {

// The matrices of a program's SO(2) maps, with their experts merged once for each mixture. Those of a few earlier
// mixtures are kept, since a Monte Carlo move that is rejected returns to the last one.
template <class T>
class So2Weights {
 public:
  // Both must outlive it.
  So2Weights(const Program& program, WeightMemory& memory);

  // `composition` stays valid until the next call. Throws a Shortage if it has too many mixtures.
  void prepare(const Composition& composition, const std::function<size_t()>& available, ThreadPool& pool,
               const Interrupt& interrupt);
  // Frees the earlier mixtures.
  void trim() { held_.resize(in_use_.size()); }

  // Null unless the kernel is an SO(2) map.
  const T* of(int kernel, int atom) const {
    const auto place = places_.find(kernel);
    return place == places_.end() ? nullptr : in_use_[composition_->mixture_of_atom(atom)] + place->second;
  }

  WeightBytes bytes() const {
    return {in_use_.size() * size_ * sizeof(T), (held_.size() - in_use_.size()) * size_ * sizeof(T)};
  }

 private:
  struct Merged {
    std::vector<double> mixture;
    WeightArray<T> weights;
  };
  WeightArray<T> merge(const std::vector<double>& mixture, ThreadPool& pool, const Interrupt& interrupt) const;

  const Program& program_;
  WeightMemory& memory_;
  std::map<int, size_t> places_;  // by kernel
  size_t size_ = 0;               // of one mixture's weights
  const Composition* composition_ = nullptr;
  std::list<Merged> held_;        // the latest first
  std::vector<const T*> in_use_;  // by the composition's mixture
};

}  // namespace freshet
