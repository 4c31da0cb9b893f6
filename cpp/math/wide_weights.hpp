// The layouts that Hopper's tensor cores read in backends/gpu/kernels/wide_map.hpp and weighted_rotation.hpp.
#pragma once

namespace freshet {

// 32 input channels of one row or column: their high float16 parts, and then their low ones. In line n of a factor,
// the groups of 16 bytes have changed places as their number XOR n % 8, which is Hopper's 128-byte swizzle.
struct alignas(16) SplitLine {
  unsigned short parts[64];
};

constexpr int kWideColumns = 128, kWideDepth = 64;

// A wide map's weights for one job are this, and then its slices. A weight is (high + low) * its column's scale.
struct alignas(16) WideColumns {
  float scales[kWideColumns], biases[kWideColumns];
};

struct WideSlice {
  SplitLine lines[kWideDepth / 32][kWideColumns];
};

// The channels of the radial networks that run as one step.
constexpr int kNetworkWidth = 128;

// A piece of a rotation is so many channels of one block. It has a column of the network's last map for each of them
// and each order. Its weights are those columns' lines, 32 input channels at a time, and then a PieceColumns.
constexpr int kPieceChannels = 32, kMostPieceOrders = 3;

struct alignas(16) PieceColumns {
  float biases[kMostPieceOrders][kPieceChannels], scale;
};

constexpr int piece_line_bytes(int orders) { return kNetworkWidth / 32 * orders * kPieceChannels * sizeof(SplitLine); }
constexpr int piece_bytes(int orders) { return piece_line_bytes(orders) + sizeof(PieceColumns); }

}  // namespace freshet
