// A radial network from its Gaussians to its last hidden layer, in registers and on tensor cores.
//
// The upper half of a fragment has eight edges' values, and the lower half their slopes by the length. Both are
// written out, so the backward pass is one dot product.
#pragma once

#include "backends/gpu/kernels/blocks/quick_lanes.hpp"
#include "backends/gpu/kernels/blocks/split_row.hpp"
#include "backends/gpu/kernels/map_block.hpp"
#include "math/normed_layer.hpp"

namespace freshet::cuda {

// The weights are as plan/frame_fusion.hpp describes them. Each block stays for many edges.
template <int kBasisTiles, int kLayers>
class RadialNetwork {
 public:
  FRESHET_INLINE explicit RadialNetwork(const Operands<Real>& operands)
      : operands_(operands), tiles_(&shared_memory<WeightTile, sizeof(WeightTile)>()) {}

  // `scales` is 0, or else the output is split and has them there.
  FRESHET_INLINE void run(Real sharpness, const NormedLayer (&layers)[kLayers], int scales) const {
    const Pack4* from = reinterpret_cast<const Pack4*>(operands_.weights + kVectors);
    for (int i = threadIdx.x; i < kAllTiles * int(sizeof(WeightTile) / sizeof(Pack4)); i += blockDim.x)
      copy_async(reinterpret_cast<Pack4*>(tiles_) + i, from + i);
    commit_copies();
    follow_previous_kernel();
    const int count = *operands_.edge_rows.count, teams = blockDim.x / (kTileWarps * kWarp);
    await_copies();
    share_tiles();
    const int team = __shfl_sync(kAllLanes, warp_in_block() / kTileWarps, 0);
    for (int first = (team * gridDim.x + blockIdx.x) * kEdges; first < count; first += gridDim.x * teams * kEdges) {
      const int wanted = first + 8 * warp_in_team() + Fragment::row(0), row = min(wanted, count - 1);
      const ElementRows<Real> elements(operands_, row, operands_.weights + kShared, kNetworkWidth);
      Fragment values[kTiles];
      write_gaussians(values, operands_.edges.vectors[edge_of_row(operands_, row)].length, sharpness);
      FRESHET_UNROLL
      for (int layer = 0; layer < kLayers; ++layer) {
        multiply(values, layer == 0 ? kBasisTiles : kTiles,
                 tiles_ + (layer == 0 ? 0 : (kBasisTiles + (layer - 1) * kTiles) * kTiles));
        activate(values, layers[layer], operands_.weights + kBasisTiles * kTileSide + layer * kLayerVectors, elements);
      }
      store(values, operands_.output[row], wanted < count, scales);
    }
  }

 private:
  static constexpr int kTiles = kNetworkWidth / kTileSide, kAllTiles = (kBasisTiles + (kLayers - 1) * kTiles) * kTiles;
  static constexpr int kEdges = 8 * kTileWarps, kLayerVectors = (NormedLayer::kSharedRows + 1) * kNetworkWidth;
  static constexpr int kVectors = kBasisTiles * kTileSide + kLayers * kLayerVectors,
                       kShared = kVectors + kAllTiles * sizeof(WeightTile) / sizeof(Real);

  // Calls visit(channel, four values, four slopes).
  template <int kCount = kTiles, class Visit>
  FRESHET_INLINE static void for_channels(Fragment* values, Visit visit) {
    FRESHET_UNROLL
    for (int i = 0; i < kCount * kTileSteps; ++i)
      visit(16 * i + 4 * (lane() % 4), values[i / kTileSteps].of[0][i % kTileSteps],
            values[i / kTileSteps].of[1][i % kTileSteps]);
  }

  FRESHET_INLINE static Real sum_over_row(Pack4 four) {
    Real sum = four.of[0] + four.of[1] + (four.of[2] + four.of[3]);
    sum += __shfl_xor_sync(kAllLanes, sum, 1);
    return sum + __shfl_xor_sync(kAllLanes, sum, 2);
  }

  FRESHET_INLINE void write_gaussians(Fragment* values, Real r, Real sharpness) const {
    for_channels<kBasisTiles>(values, [&](int c, Pack4& value, Pack4& slope) {
      const Pack4 centres = Pack4::read_only(operands_.weights + c);
      for (int i = 0; i < 4; ++i) {
        const Real distance = r - centres.of[i];
        value.of[i] = __expf(-sharpness * distance * distance);
        slope.of[i] = -2 * sharpness * distance * value.of[i];
      }
    });
  }

  FRESHET_INLINE static void multiply(Fragment* values, int slices, const WeightTile* weights) {
    Fragment sums[kTiles];
    FRESHET_UNROLL
    for (int s = 0; s < kTiles; ++s, weights += kTiles) {
      if (s >= slices) continue;
      scale_channels(values[s], weights->row_scales);
      const RowScales scales = row_scales(values[s]);
      const Factor factor(values[s], scales);
      FRESHET_UNROLL
      for (int t = 0; t < kTiles; ++t) {
        Fragment product;
        add_product<Over::rows>(product, factor, reinterpret_cast<const Tile&>(weights[t].parts), without_gain(scales));
        add_columns<kTileSide>(sums[t], product, weights[t].column_scales);
      }
    }
    FRESHET_UNROLL
    for (int t = 0; t < kTiles; ++t) values[t] = sums[t];
  }

  FRESHET_INLINE static void activate(Fragment* values, const NormedLayer layer, const Real* vectors,
                                      const ElementRows<Real>& elements) {
    const Real *shares = vectors, *gains = shares + kNetworkWidth, *shifts = gains + kNetworkWidth,
               *biases = shifts + kNetworkWidth;
    Pack4 squares{}, products{};
    for_channels(values, [&](int c, Pack4& value, Pack4& slope) {
      value += Pack4::read_only(biases + c);
      if (layer.adds_elements)
        value += Pack4::read_only(elements.of_receiver + c) + Pack4::read_only(elements.of_sender + c);
      const Pack4 weighted = Pack4::read_only(shares + c) * value;
      squares += weighted * value;
      products += weighted * slope;
    });
    const Real square = Real(layer.epsilon) + sum_over_row(squares), inverse = 1 / sqrtf(square);
    const Real along = sum_over_row(products) / square;
    for_channels(values, [&](int c, Pack4& value, Pack4& slope) {
      const Pack4 gain = inverse * Pack4::read_only(gains + c);
      const Sloped<Pack4> result =
          QuickLanes<4>::activate(layer.activation, gain * value + Pack4::read_only(shifts + c));
      slope = Real(layer.scale) * (result.slope * gain * (slope - along * value));
      value = Real(layer.scale) * result.value;
    });
  }

  FRESHET_INLINE static void store(Fragment* values, Real* row, bool wanted, int scales) {
    Real of_tile[kTiles];
    FRESHET_UNROLL
    for (int t = 0; t < kTiles; ++t) of_tile[t] = row_scales(values[t]).of[0];
    if (!wanted) return;
    for (int t = 0; t < kTiles && scales && lane() % 4 == 0; ++t) row[scales + t] = of_tile[t];
    int step = 0;
    for_channels(values, [&](int c, Pack4& value, Pack4& slope) {
      scales ? SplitChannels<4>(value, of_tile[step++ / kTileSteps]).store(row, c) : value.store(row + c);
      slope.store(row + kNetworkWidth + c);
    });
  }

  const Operands<Real>& operands_;
  WeightTile* const tiles_;
};

// Eight lanes have an edge, and blockIdx.y shares out a receiver's.
FRESHET_INLINE void radial_network_backward(const Operands<Real>& operands, int receiver) {
  constexpr int kLanes = 8, kRows = kWarp / kLanes;
  const Span rows = operands.rows_of(receiver);
  Edge<Real>* adjoints = operands.edges.adjoints + (operands.edges.starts[receiver] - rows.begin);
  for (int first = rows.begin + blockIdx.y * kRows; first < rows.end; first += gridDim.y * kRows) {
    const int wanted = first + lane() / kLanes, row = min(wanted, rows.end - 1);
    Pack4 products{};
    FRESHET_UNROLL
    for (int i = 0; i < kNetworkWidth; i += 4 * kLanes) {
      const int c = i + 4 * (lane() % kLanes);
      products += Pack4::load(operands.output_adjoint[row] + c) * Pack4::load(operands.output[row] + kNetworkWidth + c);
    }
    Real sum = products.of[0] + products.of[1] + (products.of[2] + products.of[3]);
    for (int distance = 1; distance < kLanes; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    if (wanted == row && lane() % kLanes == 0) add_to(&adjoints[row].length, sum);
  }
}

}  // namespace freshet::cuda
