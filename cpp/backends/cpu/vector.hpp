// The vector type of the instruction set being compiled. Only cpu/kernels.cpp may include this and its users.
#pragma once

#include "backends/cpu/instruction_sets.hpp"

namespace freshet::cpu::FRESHET_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kRegisters = 32;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class T>
struct VectorOf {
  typedef T Type __attribute__((vector_size(kVectorBytes)));
};

template <class T>
using Vector = typename VectorOf<T>::Type;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

// Channels are padded to panels of two vectors, and every row is aligned.
template <class T>
constexpr int kPanel = 2 * kLanes<T>;

template <class T>
FRESHET_INLINE Vector<T>* vectors(T* pointer) {
  return reinterpret_cast<Vector<T>*>(pointer);
}

template <class T>
FRESHET_INLINE const Vector<T>* vectors(const T* pointer) {
  return reinterpret_cast<const Vector<T>*>(pointer);
}

template <class T>
FRESHET_INLINE T sum_of_lanes(Vector<T> vector) {
  typedef T Part __attribute__((vector_size(16)));
  Part parts[kVectorBytes / 16];
  __builtin_memcpy(parts, &vector, sizeof vector);
  for (int i = 1; i < kVectorBytes / 16; ++i) parts[0] += parts[i];
  if constexpr (sizeof(T) == 4) return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
  return parts[0][0] + parts[0][1];
}

// For x within 80 of zero: a power of two, times a series in what is left.
template <class T>
FRESHET_INLINE Vector<T> exponentials(Vector<T> x) {
  constexpr bool kSingle = sizeof(T) == 4;
  constexpr int kFractionBits = kSingle ? 23 : 52, kBias = kSingle ? 127 : 1023;
  constexpr T kRounder = T(3ull << (kFractionBits - 1));
  using Bits = decltype(x < x);
  const Vector<T> rounded = x * T(M_LOG2E) + kRounder, rest = x - (rounded - kRounder) * T(M_LN2);
  Vector<T> sum = Vector<T>{} + 1;
  FRESHET_UNROLL
  for (int k = kSingle ? 7 : 13; k > 0; --k) sum = 1 + sum * (rest * T(1.0 / k));
  return sum * Vector<T>((Bits(rounded) + kBias) << kFractionBits);
}

template <class T>
FRESHET_INLINE void clear(T* data, size_t count) {
  __builtin_memset(static_cast<void*>(data), 0, count * sizeof(T));
}

}  // namespace freshet::cpu::FRESHET_ISA
