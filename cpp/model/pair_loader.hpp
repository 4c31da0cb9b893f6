#pragma once

#include "model/container.hpp"

namespace freshet {

Activation activation_of(const Json& json);

// Loads the functions of a pair's distance and elements.
class PairLoader {
 public:
  // The model must have its cutoff and its elements.
  PairLoader(Container& container, const Model& model)
      : container_(container), cutoff_(model.cutoff), elements_(int(model.elements.size())) {}

  Radial radial(const Json& json, int outputs);
  PairBasis pair_basis(const Json& json);
  Repulsion repulsion(const Json& json, int output);
  Dispersion dispersion(const Json& json);

 private:
  PairNetwork pair_network(const Json& json, std::vector<Tensor>& layers);
  PairTransform transform(const Json& json, Radial::Envelope envelope);
  Tensor per_pair(const Json& name);
  Tensor pair_lengths(const Json& name);
  Tensor pair_cutoffs(const Json& name);

  Container& container_;
  double cutoff_;
  int elements_;
};

}  // namespace freshet
