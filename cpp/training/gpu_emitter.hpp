// Writes the training convolution's GPU source, a kernel at a time, so that only those in use are compiled.
#pragma once

#include <string>

#include "backends/gpu/kernels/training_arguments.hpp"
#include "training/convolver.hpp"

namespace freshet::training {

// What the kernels are made for.
struct Target {
  bool float64;
  bool tensor_cores, warp_groups;
  int side;          // of the square matrices that a block multiplies
  int shared_bytes;  // the most that a block can have

  Target(bool float64, int architecture, int shared_bytes);
  int team_threads() const;
};

// The tiles across a block's part of W, unless a kernel has room for more.
constexpr int kWideTiles = 2;

struct Emitted {
  std::string source;
  std::vector<cuda::Jobs> jobs;  // by input block: the blocks for each range of edges or receivers
  int shared_bytes, blocks;      // of a block, and those that a multiprocessor should hold
  int teams;                     // in a block
};

Emitted emit_rows(const Product& product, const Target& target);
Emitted emit_edges(const Product& product, const Target& target, bool uvw, Order order);
Emitted emit_uvw_maps(const Product& product, const Target& target);

// Returns their size.
size_t compile_all_kernels(const freshet_product& product, const freshet_options& options, int architecture,
                           int shared_bytes);

}  // namespace freshet::training
