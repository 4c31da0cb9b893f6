// The Coulomb sum of an open structure as a convolution on a mesh, which is padded with zeros to twice the structure's
// size so that no image counts (Hockney and Eastwood's method).
//
// The kernel erf(r) / r is an integral of Gaussians, and a Gaussian is a product of one for each axis. So after
// quadrature, the kernel's transform follows from small tables, and needs no mesh of its own.
#pragma once

#include <vector>

#include "math/coulomb_sites.hpp"

namespace freshet {

// Beyond this many widths, a Gaussian and the derivatives that the sum takes are negligible. The same holds for its
// transform, at this many inverse widths.
inline double gaussian_reach(const Coulomb& sum, bool float64) { return (float64 ? 7 : 5.4) + 0.4 * sum.degree; }

// The terms of the quadrature, for a structure that has its mesh.
int count_gaussians(const Coulomb& sum, const CoulombStructure& structure, bool float64);

// Appends the structure's tables. See PaddedKernel in math/coulomb_mesh.hpp.
void append_padded_kernel(const Coulomb& sum, const CoulombStructure& structure, bool float64,
                          std::vector<double>& tables);

}  // namespace freshet
