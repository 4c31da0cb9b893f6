#pragma once

#include <atomic>
#include <climits>
#include <vector>

#include "backends/cpu/dispersion_work.hpp"
#include "backends/cpu/training_work.hpp"
#include "math/direct_network.hpp"
#include "math/harmonics.hpp"
#include "math/radial_sums.hpp"
#include "plan/program.hpp"

namespace freshet::cpu {

// What a convolution works out once for each edge of its current receiver.
template <class T>
struct PreparedEdge {
  Edge<T> vector;
  int index, sender, row;  // `index` is among the receiver's edges, which may be in another order here
  int listed_row;          // of the edge that has this place in the list
  const T* feature;
  T* feature_adjoint;
};

// One thread's work arrays. They are sized for one receiver's edges, never for all.
template <class T>
struct Scratch {
  PreparedEdge<T>* edges;
  T* reals;
  std::atomic<bool>* locks;  // of each atom's adjoints; null if one thread may add to them directly
};

// The kernels for one instruction set and precision. A tile's atoms are of one species.
template <class T>
struct Kernels {
  int panel;
  size_t (*scratch_size)(const Kernel& kernel, int most_edges);
  void (*run)(const Kernel& kernel, bool backward, const Operands<T>& operands, const Scratch<T>& scratch);
  void (*run_radial_sums)(const RadialSums& sums, bool backward, const Operands<T>& operands,
                          const Scratch<T>& scratch);
  void (*apply_layer)(const DirectLayer<T>& layer, const Operands<T>& operands, const Samples<T>& samples);
  void (*sum_pairs)(const PairWork<T>& work, PairSums& sums);
  void (*multiply)(const training::PanelProduct<T>& product);
  void (*sweep)(const training::PanelSweep<T>& sweep);
};

struct InstructionSet {
  const char* name;
  bool runs_here;
  const Kernels<float>& float32;
  const Kernels<double>& float64;
};

// Best first.
const std::vector<InstructionSet>& instruction_sets();

// The one that FRESHET_ISA names, or else the best that this CPU runs.
const InstructionSet& choose_instruction_set();

inline Machine machine(int panel) { return {panel, true, INT_MAX}; }

// Each of these holds cpu/kernels.cpp, compiled with its own flags.
#define FRESHET_DECLARE_KERNELS(set)     \
  namespace set {                        \
  extern const Kernels<float> kFloat32;  \
  extern const Kernels<double> kFloat64; \
  }
FRESHET_DECLARE_KERNELS(avx512)
FRESHET_DECLARE_KERNELS(avx2)
FRESHET_DECLARE_KERNELS(baseline)
#undef FRESHET_DECLARE_KERNELS

}  // namespace freshet::cpu
