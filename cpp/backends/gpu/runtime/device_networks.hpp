#pragma once

#include "backends/gpu/codegen/compiler.hpp"
#include "backends/gpu/codegen/convolution_source.hpp"
#include "backends/gpu/runtime/launcher.hpp"
#include "plan/weights.hpp"

namespace freshet::cuda {

// Runs the radial networks for each edge, while the weights have no tables for the atoms at hand.
template <class T>
class DeviceNetworks {
 public:
  DeviceNetworks(const Variant& variant, const DeviceInfo& device, const Compiler& compiler, const Module& module,
                 const Stream& stream)
      : variant_(variant), device_(device), compiler_(compiler), module_(module), stream_(stream) {}

  // What one more receiver adds to a tile with values of edges.
  size_t bytes_per_atom(const Weights<T>& weights, size_t edges) const {
    return weights.direct() ? weights.direct()->tile_size(1, edges) * sizeof(T) : 0;
  }

  // What memory() will be after allocate(), for tiles of so many receivers with up to so many edges each.
  size_t bytes_for(const Weights<T>& weights, size_t atoms, size_t edges) const {
    const DirectNetworks<T>* networks = weights.direct();
    if (!networks) return 0;
    return (with_headroom(networks->tile_size(atoms, edges)) + with_headroom(chunk_size(weights, atoms, edges))) *
           sizeof(T);
  }

  void allocate(const Weights<T>& weights, size_t atoms, size_t edges) {
    networks_ = weights.direct();
    if (!networks_) return release();
    if (!kernels_) kernels_.emplace(compiler_.compile({direct_network_source(variant_)})[0]);
    if (launchers_version_ != weights.direct_version()) {
      launcher_.emplace(networks_->maps(), variant_, device_, module_, stream_);
      launchers_version_ = weights.direct_version();
    }
    const size_t chunk = chunk_size(weights, atoms, edges);
    tile_.grow(networks_->tile_size(atoms, edges));
    chunk_.grow(chunk);
    work_ = {atoms, edges, tile_.data(), chunk_.data(), chunk};
  }

  void release() { free_arrays(tile_, chunk_); }
  size_t memory() const { return tile_.bytes() + chunk_.bytes(); }

  // Runs any step through launch(operands).
  template <class Launch>
  void run(const Step& step, const Operands<T>& operands, Launch launch) const {
    networks_ ? networks_->run(step, operands, work_, *this, launch) : launch(operands);
  }

  // These three are for DirectNetworks.
  void sample(const DistanceBasis& basis, const Operands<T>& operands, const Samples<T>& samples) const {
    stream_.launch((*kernels_)["sample_edges"], {size_t(operands.count)}, kBlockThreads, basis, operands, samples);
  }
  void apply(const DirectLayer<T>& layer, const Operands<T>& operands, const Samples<T>& samples) const {
    const size_t blocks = blocks_for(operands.edge_rows.capacity / samples.rows_per_sample, kBlockWarps);
    stream_.launch((*kernels_)["apply_layer"], {std::min(blocks, kResidentBlocks * device_.multiprocessors)},
                   kBlockThreads, layer, operands, samples);
  }
  void multiply(int kernel, const Operands<T>& operands) const {
    launcher_->launch(stream_, Step{kernel}, operands, nullptr, 0);
  }

 private:
  static constexpr size_t kResidentBlocks = 16;

  static size_t chunk_size(const Weights<T>& weights, size_t atoms, size_t edges) {
    const DirectNetworks<T>& networks = *weights.direct();
    return std::clamp(weights.chunk_bytes() / sizeof(T), networks.chunk_size(1, edges),
                      networks.chunk_size(atoms, edges));
  }

  Variant variant_;
  DeviceInfo device_;
  Compiler compiler_;
  const Module& module_;
  const Stream& stream_;
  std::optional<Module> kernels_;
  std::optional<Launcher> launcher_;
  int launchers_version_ = 0;
  const DirectNetworks<T>* networks_ = nullptr;
  DeviceArray<T> tile_, chunk_;
  DirectWork<T> work_{};
};

}  // namespace freshet::cuda
