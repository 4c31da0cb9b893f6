#pragma once

#include <map>

#include "model/composition.hpp"
#include "model/model.hpp"
#include "support/error.hpp"

namespace freshet {

// Sets the distinct mixtures of experts, and each structure's. The composition must have its states. `whole_counts` is
// empty, or for one of several domains has the whole system's number of atoms of each of the model's elements.
inline void choose_mixtures(const Model& model, const std::vector<double>& whole_counts, Composition& composition) {
  composition.mixtures.assign(model.routing ? 0 : 1, {});
  composition.mixture_of.assign(composition.structures, 0);
  if (!model.routing) return;
  std::vector<std::vector<double>> counts(composition.structures, std::vector<double>(model.elements.size()));
  for (int atom = 0; atom < composition.owned; ++atom) {
    ++counts[composition.structure_of[atom]][composition.elements[composition.species[atom]]];
  }
  if (!whole_counts.empty()) counts[0] = whole_counts;
  std::map<std::vector<double>, int> indices;
  for (int s = 0; s < composition.structures; ++s) {
    const double* state = model.routing->state ? composition.state_rows[composition.state_of[s]].data() : nullptr;
    std::vector<double> mixture = model.routing->mixture(counts[s], state);
    if (!std::isfinite(mixture[0]))
      fail_structure(s, "The model's mixture of experts is not finite. Check its weights.");
    const auto [entry, is_new] = indices.try_emplace(std::move(mixture), int(indices.size()));
    if (is_new) composition.mixtures.push_back(entry->first);
    composition.mixture_of[s] = entry->second;
  }
}

}  // namespace freshet
