// The two-body D3 dispersion of Grimme et al., J. Chem. Phys. 132, 154104 and J. Comput. Chem. 32, 1456.
#pragma once

#include "backends/dispersion_passes.hpp"

namespace freshet {

// Adds a model's dispersion to a back end's output, on the host. Each atom sums its own pairs, so the bits do not
// depend on the threads. The CUDA back end adds its own.
class D3 : public DispersionPasses {
 public:
  virtual void add(const Geometry& geometry, const Composition& composition, const Interrupt& interrupt,
                   Output& output) = 0;
};

std::unique_ptr<D3> make_d3(const Dispersion& tables, const freshet_options& options);

}  // namespace freshet
