// Writes a program's GPU source. Only numbers from the model reach it, never text. The source holds no weights, so
// it serves any elements, and any model of the same shape.
#pragma once

#include <string>

#include "backends/gpu/kernels/arguments.hpp"
#include "freshet.h"
#include "plan/program.hpp"

namespace freshet::cuda {

// Whether products use pairs of float16, which stand for float32, from Ampere on.
inline bool has_tensor_cores(bool float64, int architecture) { return !float64 && architecture >= 80; }

struct Variant {
  bool float64, deterministic, tensor_cores;
  int architecture;

  Variant(const freshet_options& options, int architecture)
      : float64(options.float64),
        deterministic(options.deterministic),
        tensor_cores(has_tensor_cores(float64, architecture)),
        architecture(architecture) {}
};

Machine machine(const Variant& variant);

std::string emit(const Program& program, const Variant& variant);

// Every kernel but a map or a convolution has two functions of its own. Each takes Operands, and gives `slices`
// warps to every atom, or if it goes by edges to every edge.
std::string function_name(const Program& program, int kernel, bool backward);
int slices(const Kernel& kernel, bool backward);
bool goes_by_edges(const Kernel& kernel, bool backward);

// Unless this is 0, the function has a block of kHopperThreads for each multiprocessor, with so much shared memory.
unsigned persistent_bytes(const Kernel& kernel, bool backward);

// Whether its functions begin with follow_previous_kernel(), as programmatic dependent launch needs.
bool waits_for_previous_kernel(const Kernel& kernel);

// The blocks of a map. Each shape of a tiled map has one function, which all maps share.
struct MapShape {
  int groups, tiles;  // of four warps each, and across the columns
  int resident;       // the blocks whose registers fit a multiprocessor

  // With no groups, it is that of kernels/spread_map.hpp, whose columns vary.
  bool is_spread() const { return groups == 0; }
  int rows() const { return is_spread() ? kFragmentRows : groups * kMapRows; }
  int columns() const { return tiles * kMapColumns; }
  int threads() const { return is_spread() ? kSpreadWarps * kWarp : groups * kBlockThreads; }
  unsigned shared_bytes(int stages) const {
    return unsigned(is_spread() ? kSpreadWarps * sizeof(WeightPanel) : stages * tiles * sizeof(WeightTile));
  }
};

// From the smallest to the largest.
std::vector<MapShape> map_shapes(const Variant& variant);
std::string function_name(MapShape shape);

}  // namespace freshet::cuda
