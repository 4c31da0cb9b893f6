// The source of a convolution's kernels. Each is a program of its own, so that only those that run are compiled, all at
// once, and equal ones once. tiled_jobs.hpp has those for tensor cores.
#pragma once

#include "backends/gpu/codegen/emitter.hpp"
#include "math/radial_sums.hpp"

namespace freshet::cuda {

// These two define the function `convolve`.
std::string spline_source(const Convolution& kernel, const Variant& variant, bool backward);
std::string folded_source(const RadialSums& sums, bool backward);

// The warps that each receiver has with splines.
int spline_slices(const Convolution& kernel, const Variant& variant, bool backward);

// Their instructions for one edge, forward and backward.
double spline_cost(const Convolution& kernel, const Variant& variant);

// Defines `make_edge_tiles`, which serves all models.
std::string edge_tiles_source();

// Defines `sample_edges` and `apply_layer`, which serve all models.
std::string direct_network_source(const Variant& variant);

// Whether convolutions may take their weights from tensor cores. Their sums have no fixed order.
bool may_tile_edges(const Variant& variant);

// Those that are likely to run, whatever the atoms.
std::vector<std::string> likely_convolution_sources(const Program& program, const Variant& variant);
// Those of every plan that the variant may use.
std::vector<std::string> all_convolution_sources(const Program& program, const Variant& variant);

}  // namespace freshet::cuda
