// A Rotate that makes its weights from the radial network's last hidden layer, on Hopper. Neither they nor their
// adjoint then pass through memory, which is what a Rotate waits for. Its second input is that network's output.
//
// A block stays for many edges. One warp streams the weights of piece after piece into shared memory. In the others,
// four lanes have an edge, and eight channels each of a piece. An edge has two rows in the products: forward the high
// and the low parts of its hidden layer, and backward that layer's values and their slopes.
#pragma once

#include "backends/gpu/kernels/blocks/copy_engine.hpp"
#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/split_row.hpp"
#include "backends/gpu/kernels/blocks/wide_products.hpp"
#include "backends/gpu/kernels/frames.hpp"

namespace freshet::cuda {

// kDegrees are the blocks', and so are their orders. Unless kScales is 0, the output is split and has them there.
template <bool Backward, int kScales, int... kDegrees>
class WeightedRotation {
 public:
  static constexpr int kBlocks = sizeof...(kDegrees);

  FRESHET_INLINE explicit WeightedRotation(const Operands<Real>& operands)
      : operands_(operands), shared_(shared_memory<Shared, kRotationBytes>()) {}

  FRESHET_INLINE void run(const FrameBlock (&blocks)[kBlocks]) {
    if (threadIdx.x == 0) shared_.ring.set_up(1, kWorkers);
    share_barriers(&shared_);
    follow_previous_kernel();
    const int count = *operands_.edge_rows.count, stride = gridDim.x * kEdges;
    if (!is_worker<24>()) {
      if (threadIdx.x != kWorkers) return;
      for (int first = blockIdx.x * kEdges; first < count; first += stride) supply(blocks);
      return;
    }
    for (int first = blockIdx.x * kEdges; first < count; first += stride) {
      const int row = first + threadIdx.x / 4;
      start_edge(row, count, blocks[0]);
      prefetch_edge(min(row + stride, count - 1));
      weights_ = first_piece(blocks);
      int b = 0;
      ((run_block<kDegrees>(blocks[b], b + 1 < kBlocks, blocks[(b + 1) % kBlocks]), ++b), ...);
      if (Backward) finish_edge();
    }
  }

 private:
  static constexpr int kWorkers = kHopperWorkers, kEdges = kWorkers / 4, kSlots = Backward ? 2 : 3;
  static constexpr int kSteps = kNetworkWidth / 16, kMostComponents = 2 * kMostPieceOrders - 1;

  struct alignas(1024) Slot {
    char bytes[piece_bytes(kMostPieceOrders)];
  };
  struct Shared {
    Slot slots[kSlots];
    // The output's adjoint for this piece and the next. A thread reads only what it has copied itself.
    Pack4 pulls[Backward ? 2 : 1][kMostComponents][2][Backward ? kWorkers : 1];
    Ring<kSlots> ring;
  };

  // Backward, a lane's two packs of channels are 16 apart, so that four lanes add to whole sectors. Forward they are
  // neighbours, so that their parts fill 16 bytes.
  FRESHET_INLINE static int channel_of(int pack) {
    return Backward ? 16 * pack + 4 * (lane() % 4) : 8 * (lane() % 4) + 4 * pack;
  }

  // The forward weights of all pieces come first.
  FRESHET_INLINE const char* first_piece(const FrameBlock (&blocks)[kBlocks]) const {
    int skipped = 0;
    FRESHET_UNROLL
    for (const FrameBlock& block : blocks) skipped += block.channels / kPieceChannels * piece_bytes(block.order + 1);
    return reinterpret_cast<const char*>(operands_.weights) + (Backward ? skipped : 0);
  }

  FRESHET_INLINE void supply(const FrameBlock (&blocks)[kBlocks]) {
    const char* from = first_piece(blocks);
    FRESHET_UNROLL
    for (const FrameBlock& block : blocks) {
      const int bytes = piece_bytes(block.order + 1);
#pragma unroll 1
      for (int c = 0; c < block.channels; c += kPieceChannels, from += bytes) {
        const int slot = shared_.ring.await_empty(piece_++);
        shared_.ring.full[slot].arrive_expecting(bytes);
        copy_bytes(&shared_.slots[slot], from, bytes, shared_.ring.full[slot]);
      }
    }
  }

  // Lanes past the end repeat the last edge, and write nothing.
  FRESHET_INLINE void start_edge(int row, int count, const FrameBlock& first_block) {
    wanted_ = row < count;
    row_ = min(row, count - 1);
    ask_for_pulls(first_block, 0, piece_);
    receiver_ = operands_.edge_rows.rows[row_].receiver;
    sender_ = operands_.edge_rows.rows[row_].sender;
    const int first_receiver = __shfl_sync(kAllLanes, receiver_, 0);
    has_one_receiver_ = __all_sync(kAllLanes, wanted_ && receiver_ == first_receiver);
    x_ = z_ = length_ = 0;
    Fragment hidden[kSteps / kTileSteps];
    RowMaxima largest;
    FRESHET_UNROLL
    for (int t = 0; t < kSteps / kTileSteps; ++t) {
      hidden[t].for_each([&](int half, int column, Pack4& four) {
        four = Pack4::load(operands_.inputs[1][row_] + t * kTileSide + column + (Backward ? half * kNetworkWidth : 0));
      });
      largest.include(hidden[t]);
    }
    scales_ = largest.by_row();
    FRESHET_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const Factor factor(hidden[step / kTileSteps], scales_);
      FRESHET_UNROLL
      for (int i = 0; i < 4; ++i) {
        hidden_[0][step][i] = factor.parts[Backward ? 0 : i % 2][step % kTileSteps][Backward ? i : i & 2];
        if (Backward) hidden_[Backward][step][i] = factor.parts[1][step % kTileSteps][i];
      }
    }
  }

  FRESHET_INLINE void prefetch_edge(int row) const {
    for (int half = 0; half <= Backward; ++half)
      prefetch(operands_.inputs[1][row] + half * kNetworkWidth + kWarp * (lane() % 4));
    prefetch(lane() % 4 < 2 ? operands_.inputs[2][row] + kWarp * (lane() % 2)
                            : reinterpret_cast<const Real*>(&operands_.edge_rows.rows[row].sender));
  }

  FRESHET_INLINE void ask_for_pulls(const FrameBlock& block, int c, unsigned piece) {
    if constexpr (Backward) {
      const Real* row = operands_.output_adjoint[row_] + channel_of(0) + c;
      FRESHET_UNROLL
      for (int i = 0; i < 2 * kMostComponents; ++i) {
        if (i / 2 > 2 * block.order) continue;
        copy_async(&shared_.pulls[piece % 2][i / 2][i % 2][threadIdx.x],
                   row + (block.edge_offset + i / 2 * block.channels + 16 * (i % 2)));
      }
    }
  }

  template <int L>
  FRESHET_INLINE void run_block(const FrameBlock block, bool has_next, const FrameBlock next) {
    const WignerMatrix<L> matrix(operands_.inputs[2][row_]);
    const int atom = block.of_sender ? sender_ : receiver_;
    if constexpr (Backward) {
#pragma unroll 1
      for (int c = 0; c < block.channels; c += kPieceChannels) {
        commit_copies();
        if (c + kPieceChannels < block.channels) {
          ask_for_pulls(block, c + kPieceChannels, piece_ + 1);
        } else if (has_next) {
          ask_for_pulls(next, 0, piece_ + 1);
        }
        pull_piece<L>(block, matrix.frames, atom, c);
      }
    } else {
#pragma unroll 1
      for (int c = 0; c < block.channels; c += kWideDepth) {
        Pack4 results[2 * L + 1][4];
        FRESHET_UNROLL
        for (int piece = 0; piece < 2; ++piece) {
          run_piece<L>(block, atom, c + piece * kPieceChannels,
                       [&](int pack, RotationInputs<L, Pack4>& given, const Pack4*) {
                         block.rotate(given, matrix.frames, 0, [&](int offset, int, Pack4 values) {
                           results[(offset - block.edge_offset) / block.channels][2 * piece + pack] = values;
                         });
                       });
        }
        store<L>(block, c, results);
      }
    }
  }

  // Calls visit(pack, the features and weights, the weights' slopes) for a lane's two packs.
  template <int L, class Visit>
  FRESHET_INLINE void run_piece(const FrameBlock& block, int atom, int c, Visit visit) {
    RotationInputs<L, Pack4> given[2];
    const Real* features = operands_.inputs[0][atom] + channel_of(0) + c;
    FRESHET_UNROLL
    for (int i = 0; i < 2 * (2 * L + 1); ++i)
      given[i % 2].features[i / 2] =
          Pack4::load(features + (block.atom_offset + i / 2 * block.channels + i % 2 * (Backward ? 16 : 4)));
    // Not from the slot: arriving at its barrier does not keep the copy engine from overtaking an ordinary load.
    const PieceColumns& columns = *reinterpret_cast<const PieceColumns*>(weights_ + piece_line_bytes(L + 1));
    weights_ += piece_bytes(L + 1);
    const RowScales scales = scales_ * RowScales{columns.scale, columns.scale};
    FRESHET_UNROLL
    for (int i = 0; i < 2 * (L + 1); ++i)
      given[i % 2].weights[i / 2] = Pack4::read_only(columns.biases[i / 2] + channel_of(i % 2));
    const int slot = shared_.ring.await_full(piece_++);
    const char* bytes = shared_.slots[slot].bytes;
    GroupProduct<(L + 1) * kPieceChannels> product;
    multiply(product, SharedFactor(bytes, (L + 1) * kPieceChannels));
    shared_.ring.empty[slot].arrive();
    Pack4 slopes[2][L + 1];
    FRESHET_UNROLL
    for (int step = 0; step < 2 * (L + 1); ++step) {
      const int m = step / 2, pack = step % 2;
      Pack4& weights = given[pack].weights[m];
      FRESHET_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float upper = product.at(0, step, i), lower = product.at(1, step, i);
        weights.of[i] += scales.of[0] * (Backward ? upper : upper + lower);
        slopes[pack][m].of[i] = scales.of[1] * lower;
      }
    }
    FRESHET_UNROLL
    for (int pack = 0; pack < 2; ++pack) visit(pack, given[pack], slopes[pack]);
  }

  template <class Product>
  FRESHET_INLINE void multiply(Product& product, SharedFactor weights) const {
    product.begin();
    product.template multiply<false>(hidden_[0][0], weights.at(0, true));
    FRESHET_UNROLL
    for (int i = 1; i < (Backward ? 3 : 2) * kSteps; ++i) {
      const int term = i / kSteps, step = i % kSteps;
      product.template multiply<true>(hidden_[Backward && term == 1][step], weights.at(step, term == 0));
    }
    product.finish();
  }

  // 64 channels of each component, which all get one scale.
  template <int L>
  FRESHET_INLINE void store(const FrameBlock& block, int c, const Pack4 (&results)[2 * L + 1][4]) const {
    float largest = 0;
    FRESHET_UNROLL
    for (int i = 0; i < 16 * (2 * L + 1); ++i) largest = fmaxf(largest, fabsf(results[i / 16][i / 4 % 4].of[i % 4]));
    for (int distance = 1; distance < 4; distance *= 2)
      largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
    if (!wanted_) return;
    const float scale = split_scale(largest);
    Real* const row = operands_.output[row_];
    FRESHET_UNROLL
    for (int i = 0; i < 2 * (2 * L + 1); ++i) {
      const Pack4* packs = results[i / 2] + i % 2 * 2;
      Real* line = row + c + (block.edge_offset + i / 2 * block.channels + i % 2 * kPieceChannels);
      if constexpr (kScales == 0) {
        for (int pack = 0; pack < 2; ++pack) packs[pack].store(line + channel_of(pack));
      } else {
        SplitChannels<8>(packs[0].of, packs[1].of, scale).store(line, channel_of(0));
      }
    }
    for (int i = lane() % 4; kScales > 0 && i <= 2 * L; i += 4)
      row[kScales + unsigned(block.edge_offset + i * block.channels + c) / kWideDepth] = scale;
  }

  template <int L>
  FRESHET_INLINE void pull_piece(const FrameBlock& block, const Real* frames, int atom, int c) {
    const auto& pulls = shared_.pulls[piece_ % 2];
    commit_copies();
    run_piece<L>(block, atom, c, [&](int pack, RotationInputs<L, Pack4>& given, const Pack4* slopes) {
      if (pack == 0) await_copies<1>();
      FRESHET_UNROLL
      for (int i = 0; i <= 2 * L; ++i) given.pulls[i] = pulls[i][pack][threadIdx.x];
      FrameAdjoint<Pack4> adjoint;
      const auto along_slope = [&](int offset, int, Pack4 of_weights) {
        FRESHET_UNROLL
        for (int m = 0; m <= L; ++m) {
          if (offset == block.weight_offsets[m]) adjoint.length += of_weights * slopes[m];
        }
      };
      const bool together = !kDeterministic && !block.of_sender && has_one_receiver_;
      Pack4 shares[2 * L + 1];
      block.rotate_backward(given, frames, 0, adjoint, along_slope, [&](int offset, Pack4 values) {
        shares[(offset - block.atom_offset) / block.channels] = values;
      });
      const int first = block.atom_offset + c + channel_of(pack);
      if (together) {
        FRESHET_UNROLL
        for (int i = 0; i <= 2 * L; ++i)
          add_over_edges(operands_.input_adjoints[0][atom] + first + i * block.channels, shares[i]);
      } else if (wanted_) {
        FRESHET_UNROLL
        for (int i = 0; i <= 2 * L; ++i) add_to_atom(operands_, atom, first + i * block.channels, shares[i]);
      }
      FRESHET_UNROLL
      for (int i = 0; i < 4; ++i) x_ += adjoint.x.of[i], z_ += adjoint.z.of[i], length_ += adjoint.length.of[i];
    });
  }

  // If a warp's eight edges have one receiver, they add to it once. At each step a lane hands over half of its sums.
  FRESHET_INLINE static void add_over_edges(Real* sums, Pack4 four) {
    const auto halve = [](Real low, Real high, int distance) {
      const bool upper = lane() & distance;
      return (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, distance);
    };
    Real one = halve(halve(four.of[0], four.of[2], 16), halve(four.of[1], four.of[3], 16), 8);
    one += __shfl_xor_sync(kAllLanes, one, 4);
    if ((lane() & 4) == 0) add_to(sums + lane() / 8, one);
  }

  FRESHET_INLINE void finish_edge() {
    for (int distance = 1; distance < 4; distance *= 2) {
      x_ += __shfl_xor_sync(kAllLanes, x_, distance);
      z_ += __shfl_xor_sync(kAllLanes, z_, distance);
      length_ += __shfl_xor_sync(kAllLanes, length_, distance);
    }
    if (!wanted_) return;
    const int i = lane() % 4;
    const Real* axes = operands_.inputs[2][row_] + wigner_offset(1);
    Edge<Real>& sum = operands_.edges.adjoints[edge_of_row(operands_, row_)];
    add_to(i < 3 ? sum.direction + i : &sum.length, i < 3 ? x_ * axes[i] + z_ * axes[6 + i] : length_);
  }

  const Operands<Real>& operands_;
  Shared& shared_;
  const char* weights_;
  unsigned piece_ = 0;  // counts through all edges
  bool wanted_, has_one_receiver_;
  int row_, receiver_, sender_;
  unsigned hidden_[1 + Backward][kSteps][4];
  RowScales scales_;
  Real x_, z_, length_;  // as a FrameAdjoint's
};

}  // namespace freshet::cuda
