// The convolution with its radial weights from tensor cores, for float32 from Ampere on.
//
// A block has one job, which is some paths of 32 channels, and goes through the tiles of a few receivers. Each of its
// warps has 8 of those channels. In a matrix product, the rows are these channels in two paths. The columns are a
// tile's 8 edges going forward; and backward 4 edges, each with its basis and the slope of that. So lane 4 c + t gets
// all weights of channel c for the edges t and t + 4. A piece's matrix stays in registers.
//
// A generated Job gives its sizes and offsets, and one channel's arithmetic: add() and couple() going forward, and
// uncouple() and pull_back() going backward.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/tensor_cores.hpp"
#include "backends/gpu/kernels/edge_tiles.hpp"

namespace freshet::cuda {

// Shared memory has a ring of stages. Each holds a tile, and then its senders' features as [feature][edge][channel].
constexpr int kStages = kTilesAhead + 1, kLineBytes = kWarp * sizeof(float), kFeatureBytes = kTileEdges * kLineBytes;
static_assert(sizeof(BasisTile) == kFeatureBytes);

// Sums N values over the N lanes that differ in the bits from Low on. Those bits say which sum a lane gets.
template <int N, int Low>
FRESHET_INLINE float transposed_sum(const float* values) {
  if constexpr (N == 1) {
    return values[0];
  } else {
    const bool upper = threadIdx.x & N / 2 * Low;
    float kept[N / 2];
    FRESHET_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      const float low = values[i], high = values[N / 2 + i];
      kept[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, N / 2 * Low);
    }
    return transposed_sum<N / 2, Low>(kept);
  }
}

template <class T>
FRESHET_INLINE T* in_shared(unsigned address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

// The compiler would work an address out again for each tile, but keeps one that has been through a shuffle.
template <class T>
FRESHET_INLINE T in_register(T value) {
  return __shfl_sync(kAllLanes, value, lane());
}
template <class T>
FRESHET_INLINE T* in_register(T* pointer) {
  return reinterpret_cast<T*>(in_register(reinterpret_cast<unsigned long long>(pointer)));
}

template <class Job, bool Backward>
class TileSweep {
 public:
  // The job's offsets are those of its first 32 channels, and `channel` is added to them.
  FRESHET_INLINE TileSweep(const Operands<Real>& operands, const BasisTiles& tiles, int channel, int first_pair,
                           BasisTile* stage)
      : operands_(operands), tiles_(tiles), channel_(channel), first_pair_(first_pair) {
    const int edge = copier() / 8, chunk = copier() % 8, t = lane() % 4;
    input_ = in_register((Job::kEmbedded ? operands.weights : operands.inputs[0].data) + channel + 4 * chunk);
    if (Backward && !Job::kEmbedded) input_adjoint_ = in_register(operands.input_adjoints[0].data + own_channel());
    const auto place = [](const void* address, int bytes = 0) { return in_register(shared_address(address) + bytes); };
    // An edge's line is swizzled, so that the four edges that a warp reads at once lie in different banks.
    to_line_ = place(stage, edge * kLineBytes + (chunk * 16 ^ edge % 4 * 32));
    from_tile_ = in_register(reinterpret_cast<const char*>(tiles.tiles) + (to_line_ - shared_address(stage)));
    at_features_ = place(stage + 1, t * kLineBytes + (warp_in_block() ^ t) * 32 + lane() / 4 * 4);
    at_direction_ = place(stage->directions + t);
    at_sender_ = place(stage->senders_ahead + edge);
    at_course_ = place(&stage->course);
    if (Backward) at_edge_ = place(stage->edges + lane() / 16 * 4 + t);
    const int column = lane() % 8, matrix = (lane() / 8 + 1) / 2;  // low, large, large and small
    at_basis_ = Backward ? place((column % 2 ? stage->slopes : stage->values)[matrix], column / 2 * 16)
                         : place(stage->values[matrix], (column / 2 + column % 2 * 4) * 16);
  }

  // For these of the tile's atoms.
  FRESHET_INLINE void run(int first, int last) {
    int tile = tiles_.spans[first].begin;
    end_ = tiles_.spans[last - 1].end;
    const int piece = tiles_.tiles[tile].piece;
    int senders[kTilesAhead];
    FRESHET_UNROLL
    for (int i = 0; i < kTilesAhead; ++i)
      senders[i] = tiles_.tiles[min(tile + i, end_ - 1)].directions[copier() / 8].sender;
    FRESHET_UNROLL
    for (int i = 0; i < kTilesAhead; ++i) fetch(tile + i, senders[i], i * kStageBytes);
    hold(piece);

    unsigned stage = 0, spent_stage = kTilesAhead * kStageBytes;
#pragma unroll 1
    for (int atom = first; atom < last; ++atom) {
      const int stop = tiles_.spans[atom].end;
      float moments[Job::kMoments] = {};
      if constexpr (Backward) start_receiver(operands_.first + atom, atom + 1 < last, moments);
#pragma unroll 1
      do {
        await_copies<kTilesAhead - 1>();
        __syncthreads();
        const int sender = *in_shared<int>(at_sender_ + stage);
        const auto fetch_ahead = [&] { fetch(tile + kTilesAhead, sender, spent_stage); };
        if constexpr (Backward) {
          pull_back(stage, moments, fetch_ahead);
        } else {
          add(stage, moments, fetch_ahead);
        }
        spent_stage = stage;
        stage = stage == kTilesAhead * kStageBytes ? 0 : stage + kStageBytes;
      } while (++tile < stop);
      if constexpr (!Backward) finish_receiver(operands_.first + atom, moments);
    }
  }

 private:
  static constexpr int kPairs = Job::kPairs, kFeatures = Job::kFeatures, kOutputs = Job::kOutputs;
  static constexpr unsigned kStageBytes = (1 + kFeatures) * kFeatureBytes;
  static constexpr int kCopiers = kFeatureBytes / 16;
  static constexpr int kForwardCopiers =
      (sizeof(BasisTile) - sizeof(BasisTile::slopes) - sizeof(BasisTile::edges)) / 16;

  FRESHET_INLINE int own_channel() const { return channel_ + threadIdx.x / 4; }
  FRESHET_INLINE static int copier() { return threadIdx.x % kCopiers; }

  // Two warps copy the even tiles, and two the odd ones. Eight threads take a whole cache line.
  FRESHET_INLINE void fetch(int tile, int sender, unsigned stage) const {
    if (tile < end_ && (tile & 1) == threadIdx.x / kCopiers) {
      const float* row = input_ + Offset(sender) * Job::kInputWidth;
      FRESHET_UNROLL
      for (int f = 0; f < kFeatures; ++f) {
        copy_async(in_shared<void>(to_line_ + stage + (1 + f) * kFeatureBytes), row + Job::feature_offset(f));
      }
      if (Backward || copier() < kForwardCopiers) {
        copy_async(in_shared<void>(to_line_ + stage), from_tile_ + Offset(tile) * sizeof(BasisTile));
      }
    }
    commit_copies();
  }

  FRESHET_INLINE void hold(int piece) {
#pragma unroll 1
    while (__any_sync(kAllLanes, piece != held_)) {  // an `if` would become loads that are issued for every tile
      held_ = in_register(piece);
      const uint4* from = reinterpret_cast<const uint4*>(tiles_.table.matrices) +
                          (Offset(held_) * Job::kPairsInPiece + first_pair_) * 2 * kBlockThreads + threadIdx.x;
      FRESHET_UNROLL
      for (int i = 0; i < 2 * kPairs; ++i) {
        const uint4 words = __ldg(from + i * kBlockThreads);
        matrix_[i][0] = words.x, matrix_[i][1] = words.y, matrix_[i][2] = words.z, matrix_[i][3] = words.w;
      }
    }
  }

  // The weights of the lane's two columns. The matrix's high and low parts of the large functions meet the basis's
  // low and high parts, and then the high parts of all. Tensor cores round towards zero, so small terms come first.
  FRESHET_INLINE void multiply(unsigned basis, float (&weights)[2][2 * kPairs]) const {
    unsigned words[4];
    load_matrices<false>(words, basis);
    FRESHET_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      float sums[1][4] = {};
      multiply_in_warp(sums, matrix_[2 * pair], words);
      multiply_in_warp(sums, matrix_[2 * pair + 1], words + 2);
      for (int i = 0; i < 4; ++i) weights[i % 2][2 * pair + i / 2] = sums[0][i];
    }
  }

  FRESHET_INLINE BasisTile::Direction read_edge(unsigned stage, int half, float* features) const {
    FRESHET_UNROLL
    for (int f = 0; f < kFeatures; ++f) {
      features[f] = *in_shared<float>(at_features_ + stage + half * 4 * kLineBytes + f * kFeatureBytes);
    }
    return in_shared<BasisTile::Direction>(at_direction_ + stage)[4 * half];
  }

  template <class FetchAhead>
  FRESHET_INLINE void add(unsigned stage, float* moments, FetchAhead fetch_ahead) {
    const BasisTile::Course course = *in_shared<BasisTile::Course>(at_course_ + stage);
    float weights[2][2 * kPairs], features[kFeatures];
    BasisTile::Direction direction = read_edge(stage, 0, features);
    multiply(at_basis_ + stage, weights);
    fetch_ahead();
    hold(course.next_piece);  // it arrives during the arithmetic
    Job::add(weights[0], features, direction.of, moments);
    if (__any_sync(kAllLanes, course.is_half_empty)) return;
    direction = read_edge(stage, 1, features);
    Job::add(weights[1], features, direction.of, moments);
  }

  template <class FetchAhead>
  FRESHET_INLINE void pull_back(unsigned stage, const float* moments, FetchAhead fetch_ahead) {
    const BasisTile::Course course = *in_shared<BasisTile::Course>(at_course_ + stage);
    float edge_adjoints[8] = {};
    FRESHET_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (half == 1 && __any_sync(kAllLanes, course.is_half_empty)) break;
      float weights[2][2 * kPairs], features[kFeatures], feature_adjoints[kFeatures];
      const BasisTile::Direction direction = read_edge(stage, half, features);
      multiply(at_basis_ + stage + half * 4 * 16, weights);
      if (half == 0) fetch_ahead();
      Job::pull_back(weights[0], weights[1], features, direction.of, moments, feature_adjoints,
                     edge_adjoints + 4 * half);
      if constexpr (!Job::kEmbedded) {
        float* row = input_adjoint_ + Offset(direction.sender) * Job::kInputWidth;
        FRESHET_UNROLL
        for (int f = 0; f < kFeatures; ++f) add_to(row + Job::feature_offset(f), feature_adjoints[f]);
      }
    }
    const unsigned entry = 4 * *in_shared<int>(at_edge_ + stage) + threadIdx.x / 4 % 4;
    hold(course.next_piece);
    add_to(reinterpret_cast<float*>(operands_.edges.adjoints) + entry, transposed_sum<8, 4>(edge_adjoints));
  }

  FRESHET_INLINE void scale(float* outputs) const {
    const float* scales = tiles_.table.scales + 2 * first_pair_ * kWarp + threadIdx.x / 4;
    FRESHET_UNROLL
    for (int o = 0; o < kOutputs; ++o) outputs[o] *= __ldg(scales + Job::path_of(o) * kWarp);
  }

  FRESHET_INLINE void start_receiver(int receiver, bool has_next, float* moments) const {
    const float* row = operands_.output_adjoint[receiver] + own_channel();
    float adjoints[kOutputs];
    FRESHET_UNROLL
    for (int o = 0; o < kOutputs; ++o) adjoints[o] = row[Job::output_offset(o)];
    for (int o = threadIdx.x; has_next && o < kOutputs; o += kBlockThreads) {
      prefetch(operands_.output_adjoint[receiver + 1] + channel_ + Job::output_offsets()[o]);
    }
    scale(adjoints);
    Job::uncouple(adjoints, moments);
  }

  FRESHET_INLINE void finish_receiver(int receiver, const float* moments) const {
    float *row = in_register(operands_.output[receiver] + own_channel()), outputs[kOutputs + 3] = {};
    Job::couple(moments, outputs);
    scale(outputs);
    FRESHET_UNROLL
    for (int first = 0; first < kOutputs; first += 4) {
      const float sum = transposed_sum<4, 1>(outputs + first);
      if (first + 4 <= kOutputs || first + lane() % 4 < kOutputs) {
        __stcs(row + __ldg(Job::output_offsets() + first + lane() % 4), sum);
      }
    }
  }

  const Operands<Real>& operands_;
  const BasisTiles& tiles_;
  int channel_, first_pair_;
  const float* input_;
  const char* from_tile_;
  float* input_adjoint_ = nullptr;
  unsigned to_line_, at_features_, at_direction_, at_sender_, at_course_, at_edge_ = 0,
                                                                          at_basis_;  // in the first stage
  int end_ = 0, held_ = -1;
  unsigned matrix_[2 * kPairs][4];
};

// `run` is the number of a block's receivers, and divides kBlockWarps.
template <class Job, bool Backward>
FRESHET_INLINE void sweep_tiles(const Operands<Real>& operands, const BasisTiles& tiles, int first, int run,
                                int channel, int first_pair, BasisTile* stages) {
  if (first >= operands.count) return;
  TileSweep<Job, Backward> sweep(operands, tiles, channel, first_pair, stages);
  follow_previous_kernel();
  sweep.run(first, min(first + run, operands.count));
}

}  // namespace freshet::cuda
