// Helpers for all GPU kernels. The generated source defines Real and kDeterministic first.
#pragma once

#include "backends/gpu/kernels/arguments.hpp"
#include "math/exact.hpp"

namespace freshet::cuda {

constexpr unsigned kAllLanes = 0xFFFFFFFF;

FRESHET_INLINE int lane() { return threadIdx.x % kWarp; }
FRESHET_INLINE int lanes_before(unsigned lanes) { return __popc(lanes & ((1u << lane()) - 1)); }
FRESHET_INLINE int warp_in_block() { return threadIdx.x / kWarp; }
FRESHET_INLINE int warp_in_grid() { return blockIdx.x * kBlockWarps + warp_in_block(); }

// The atom of this warp, or -1 past the tile's end.
FRESHET_INLINE int own_atom(const Operands<Real>& operands) {
  return warp_in_grid() < operands.count ? operands.first + warp_in_grid() : -1;
}

// The same for the tile's rows of edges.
FRESHET_INLINE int own_edge_row(const Operands<Real>& operands) {
  return warp_in_grid() < *operands.edge_rows.count ? warp_in_grid() : -1;
}

// The same where each atom has a whole block, and blockIdx.y counts to kBlockWarps.
FRESHET_INLINE int atom_of_block(const Operands<Real>& operands) {
  const int index = blockIdx.x * kBlockWarps + blockIdx.y;
  return index < operands.count ? operands.first + index : -1;
}

template <class T>
FRESHET_INLINE T warp_sum(T value) {
  FRESHET_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

// Over a block of kBlockThreads, once in a kernel.
template <class T>
FRESHET_INLINE T block_sum(T value) {
  __shared__ T of_warp[kBlockWarps];
  value = warp_sum(value);
  if (lane() == 0) of_warp[warp_in_block()] = value;
  __syncthreads();
  T sum = 0;
  for (const T part : of_warp) sum += part;
  return sum;
}

// Sums each of N <= 32 values over the warp, in about N shuffles, not 5 N: at each step a lane keeps half of its
// values and hands over the rest. A lane ends with the sum of value number summed_index().
template <int N, int Distance = kWarp / 2>
FRESHET_INLINE Real warp_sums(const Real (&values)[N]) {
  if constexpr (Distance == 0) {
    return values[0];
  } else {
    constexpr int kHalf = (N + 1) / 2;
    const bool upper = lane() & Distance;
    Real kept[kHalf];
    FRESHET_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      const Real low = values[i], high = i + kHalf < N ? values[i + kHalf] : low;
      kept[i] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, Distance);
    }
    return warp_sums<kHalf, Distance / 2>(kept);
  }
}

// -1 for a lane whose sum another lane has too.
template <int N, int Distance = kWarp / 2>
FRESHET_INLINE int summed_index() {
  if constexpr (Distance == 0) {
    return 0;
  } else {
    constexpr int kHalf = (N + 1) / 2;
    const int within = summed_index<kHalf, Distance / 2>(), index = lane() & Distance ? within + kHalf : within;
    return within < 0 || index >= N ? -1 : index;
  }
}

FRESHET_INLINE void add_exactly(double* coarse, Offset to_fine, double value) {
  const ExactParts parts(value);
  if (parts.coarse != 0) atomicAdd(coarse, parts.coarse);
  atomicAdd(coarse + to_fine, parts.fine);
}

// Neighbouring channels, which move in one instruction.
template <int N>
struct alignas(N * sizeof(Real) < 16 ? N * sizeof(Real) : 16) Pack {
  Real of[N];

  FRESHET_INLINE static Pack load(const Real* address) { return *reinterpret_cast<const Pack*>(address); }

  // From global memory that this kernel does not write, so that the load may be moved above any store.
  FRESHET_INLINE static Pack read_only(const Real* address) {
    if constexpr (sizeof(Real) == 4 && N == 4) {
      const float4 four = __ldg(reinterpret_cast<const float4*>(address));
      return {{four.x, four.y, four.z, four.w}};
    } else {
      return load(address);
    }
  }

  FRESHET_INLINE void store(Real* address) const { *reinterpret_cast<Pack*>(address) = *this; }

  FRESHET_INLINE void add_atomically(Real* address) const {
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1201
    if constexpr (sizeof(Real) == 4 && N > 1) {
      if constexpr (N == 4) {
        asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(address), "f"(float(of[0])),
                     "f"(float(of[1])), "f"(float(of[2])), "f"(float(of[3])));
      } else {
        asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(address), "f"(float(of[0])), "f"(float(of[1])));
      }
      return;
    }
#endif
    FRESHET_UNROLL
    for (int i = 0; i < N; ++i) atomicAdd(address + i, of[i]);
  }
};

}  // namespace freshet::cuda
