#pragma once

#include <array>

#include "backends/gpu/codegen/compiler.hpp"
#include "backends/gpu/codegen/convolution_source.hpp"
#include "backends/gpu/codegen/tiled_jobs.hpp"
#include "backends/gpu/kernels/edge_tiles.hpp"
#include "backends/gpu/runtime/device.hpp"
#include "plan/weights.hpp"

namespace freshet::cuda {

// Compiles and starts a program's convolutions, each by the plan that the weights have chosen for the atoms at hand.
template <class T>
class DeviceConvolutions {
 public:
  // The receivers of a tile of atoms, and the most edges that one of them can have.
  struct Load {
    size_t atoms;
    int edges;
    bool is_whole_system, has_room;
  };

  DeviceConvolutions(const Program& program, const Variant& variant, const DeviceInfo& device, Compiler compiler);

  Shortcuts shortcuts() const;

  // What memory() will be after allocate().
  size_t bytes_for(const Weights<T>& weights, Load load) const;
  // Is due whenever the weights or the load have changed.
  void allocate(const Stream& stream, const Weights<T>& weights, Load load);
  void release() { arrays_ = Arrays(); }
  size_t memory() const;

  // After a tile's edges have been found.
  void prepare_edges(const Stream& stream, const Operands<T>& operands);
  void launch(const Stream& stream, const Step& step, const Operands<T>& operands);

 private:
  struct Entry {
    const Convolution* kernel;
    std::optional<TiledJobs> jobs;
    // For each plan, and then forward and backward. A folded layer's functions depend on its rank.
    std::map<std::pair<ConvolutionPlan, int>, std::array<Handle, 2>> compiled{};
    std::array<Handle, 2>* functions = nullptr;
    ConvolutionPlan plan = ConvolutionPlan::splines;
    int tiles = -1;            // its index among the BasisTiles
    bool turns_round = false;  // its backward sweep follows within the pass
  };
  // The tiles of edges.
  struct Layout {
    int convolutions = 0, per_atom = 0;
    size_t atoms = 0;
    bool kept = false;  // each convolution has its own, from the start of a call to its end

    size_t regions() const { return kept ? convolutions : std::min(convolutions, 1); }
    size_t tiles() const { return regions() * atoms * per_atom; }
  };
  struct Arrays {
    DeviceArray<BasisTile> tiles;
    DeviceArray<int> indices;
    DeviceArray<Span> spans;
    DeviceArray<BasisTiles> arguments;
  };

  Layout layout_for(const Weights<T>& weights, Load load) const;
  void compile(const Weights<T>& weights);
  void make_tiles(const Stream& stream, const Operands<T>& operands, int first, int count, bool with_slopes) const;
  template <class... Arguments>
  void start(const Stream& stream, Handle function, Extent blocks, int threads, Arguments... arguments) const;

  const Program& program_;
  Variant variant_;
  size_t multiprocessors_;
  bool launches_early_;
  Compiler compiler_;
  std::map<int, Entry> entries_;           // by kernel
  std::map<std::string, Module> modules_;  // by source
  Handle make_edge_tiles_ = nullptr;
  RadialSums sums_{};
  Layout layout_;
  std::vector<BasisTiles> tiles_;
  const Entry* has_slopes_ = nullptr;  // in the one region, if tiles are not kept
  Arrays arrays_;
};

}  // namespace freshet::cuda
