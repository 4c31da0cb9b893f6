#include "plan/kernel_weights.hpp"

#include <algorithm>

#include "plan/frame_fusion.hpp"
#include "plan/weight_tiles.hpp"
#include "plan/wide_maps.hpp"

namespace freshet {
namespace {

constexpr size_t kRepulsionEntries = sizeof(PairRepulsion<double>) / sizeof(double);
static_assert(sizeof(PairRepulsion<float>) == kRepulsionEntries * sizeof(float));

// One element's weights, or else the shared ones.
template <class T>
void pack_map(const Map& map, int panel, std::optional<int> element, T* weights) {
  for (const Map::Target& target : map.targets) {
    for (const Map::Source& source : target.sources) {
      if (source.matrix.per_species != element.has_value()) continue;
      const Tensor& tensor = *source.matrix.tensor;
      const double* from = tensor.slice(element.value_or(0));
      T* to = weights + source.matrix.offset;
      if (map.tiled) {
        pack_tiles(tensor, element.value_or(0), map.transposed, to);
        continue;
      }
      for (int row = 0; row < tensor.shape[1]; ++row) {
        for (int column = 0; column < tensor.shape[2]; ++column) {
          const int in = map.transposed ? column : row, out = map.transposed ? row : column;
          to[(size_t(out / panel) * source.channels + in) * panel + out % panel] = T(*from++);
        }
      }
    }
    for (const Map::Weight& bias : target.biases) {
      if (bias.per_species != element.has_value()) continue;
      std::copy_n(bias.tensor->slice(element.value_or(0)), bias.tensor->shape[1], weights + bias.offset);
    }
  }
}

template <class T>
void pack_polynomial(const Polynomial& kernel, size_t panel, int element, T* weights) {
  const size_t terms = kernel.terms.size();
  for (size_t t = 0; t < terms; ++t) {
    const std::vector<double> row = kernel.op->coefficients(element, kernel.terms[t]);
    for (size_t c = 0; c < row.size(); ++c) weights[(c / panel * terms + t) * panel + c % panel] = T(row[c]);
  }
}

template <class T>
void pack_embedding(const Program& program, const Linear& embedding, int element, T* row) {
  const std::vector<int> offsets = block_offsets(padded(program.model->values[embedding.output], program.panel));
  for (const Linear::Bias& bias : embedding.biases) {
    for (int c = 0; c < bias.weight.shape[1]; ++c) row[offsets[bias.target] + c] += T(bias.weight.slice(element)[c]);
  }
}

}  // namespace

WeightLayout weight_layout(const Program& program, const Kernel& kernel) {
  const size_t elements = program.model->elements.size();
  if (const auto* map = std::get_if<Map>(&kernel)) return {map->so2 ? 0 : map->shared_size, map->species_size};
  if (const auto* frames = std::get_if<FrameKernel>(&kernel)) {
    if (frames->weighting) return {weighting_size(*frames)};
    return {frames->weights.size() + network_tiles(*frames) * kWeightTileSize,
            frames->elements ? 2 * size_t(frames->channels) : 0};
  }
  if (const auto* rows = std::get_if<RowKernel>(&kernel)) return {rows->weights.size()};
  if (const auto* polynomial = std::get_if<Polynomial>(&kernel)) {
    return {0, polynomial->terms.size() * polynomial->channels};
  }
  if (const auto* convolution = std::get_if<Convolution>(&kernel); convolution && convolution->embedding) {
    return {0, size_t(convolution->input_width)};
  }
  if (const auto* sum = std::get_if<PairSum>(&kernel); sum && sum->repulsion) {
    return {0, elements * kRepulsionEntries, true};
  }
  if (std::holds_alternative<EdgeSetup>(kernel)) return {0, elements, true};
  return {};
}

template <class T>
void pack_shared(const Program& program, const Kernel& kernel, T* weights) {
  if (const auto* map = std::get_if<Map>(&kernel))
    map->wide ? pack_wide(*map, weights) : pack_map(*map, program.panel, std::nullopt, weights);
  if (const auto* rows = std::get_if<RowKernel>(&kernel))
    std::copy(rows->weights.begin(), rows->weights.end(), weights);
  if (const auto* frames = std::get_if<FrameKernel>(&kernel)) {
    if (frames->weighting) return pack_weighting(*frames, program, weights);
    T* tiles = std::copy(frames->weights.begin(), frames->weights.end(), weights);
    for (const Tensor* matrix : frames->matrices) {
      pack_tiles(*matrix, 0, false, tiles);
      tiles += weight_tiles(matrix->shape[1]) * weight_tiles(matrix->shape[2]) * kWeightTileSize;
    }
  }
}

template <class T>
void pack_element(const Program& program, const Kernel& kernel, const std::vector<int>& elements, int slot, T* block) {
  const int element = elements[slot];
  if (const auto* map = std::get_if<Map>(&kernel)) {
    pack_map(*map, program.panel, element, block);
  } else if (const auto* polynomial = std::get_if<Polynomial>(&kernel)) {
    pack_polynomial(*polynomial, program.panel, element, block);
  } else if (const auto* convolution = std::get_if<Convolution>(&kernel); convolution && convolution->embedding) {
    pack_embedding(program, *convolution->embedding, element, block);
  } else if (const auto* sum = std::get_if<PairSum>(&kernel); sum && sum->repulsion) {
    auto* pairs = reinterpret_cast<PairRepulsion<T>*>(block);
    for (const int sender : elements) *pairs++ = sum->repulsion->between<T>(element, sender);
  } else if (const auto* frames = std::get_if<FrameKernel>(&kernel)) {
    const AddElements& op = *frames->elements;
    std::copy_n(op.receivers.slice(element), op.receivers.shape[1], block);
    std::copy_n(op.senders.slice(element), op.senders.shape[1], block + frames->channels);
  } else if (std::holds_alternative<EdgeSetup>(kernel)) {
    for (const int sender : elements) *block++ = T(program.model->pair_basis->cutoffs.slice(element)[sender]);
  }
}

template void pack_shared(const Program&, const Kernel&, float*);
template void pack_shared(const Program&, const Kernel&, double*);
template void pack_element(const Program&, const Kernel&, const std::vector<int>&, int, float*);
template void pack_element(const Program&, const Kernel&, const std::vector<int>&, int, double*);

}  // namespace freshet
