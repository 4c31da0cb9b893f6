// Each kernel's constants, other than its radial table, in the layout that it reads.
#pragma once

#include "plan/program.hpp"

namespace freshet {

// A kernel's weights are the shared ones, and then a block for each element that has a slot.
struct WeightLayout {
  size_t shared = 0, per_element = 0;
  bool by_pair = false;  // a block has a part for each slot, so a new element changes all blocks
};

WeightLayout weight_layout(const Program& program, const Kernel& kernel);

// Both write into zeros. `elements` has the index into the model's elements for each slot.
template <class T>
void pack_shared(const Program& program, const Kernel& kernel, T* weights);
template <class T>
void pack_element(const Program& program, const Kernel& kernel, const std::vector<int>& elements, int slot, T* block);

}  // namespace freshet
