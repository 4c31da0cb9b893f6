// Writes the standalone convolution's GPU source, a kernel at a time, so that only those in use are compiled.
#pragma once

#include <string>

#include "standalone/convolver.hpp"

namespace freshet::standalone {

// The sizes of a block's tiles, which fit the GPU's shared memory.
struct Tiling {
  bool float64;
  int rows, columns, hidden, warps;
  int blocks;  // that a multiprocessor should hold

  Tiling(bool float64, int shared_bytes);
  int shared_bytes(int harmonics) const;
};

// A module's source, and the blocks that its kernels have for each range of edges or receivers.
struct Emitted {
  std::string source;
  int jobs, shared_bytes;
};

Emitted emit_rows(const Product& product, const Tiling& tiling);
Emitted emit_edges(const Product& product, const Tiling& tiling, bool mixed, Order order);
Emitted emit_mix(const Product& product, const Tiling& tiling);

// Returns their size.
size_t compile_all_kernels(const freshet_product& product, const freshet_options& options, int architecture,
                           int shared_bytes);

}  // namespace freshet::standalone
