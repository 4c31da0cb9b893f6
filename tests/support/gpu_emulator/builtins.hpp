// What CUDA C++ has built in, for the host's compiler. compiler.py rewrites __global__, __shared__ and asm.
#pragma once

#include "interface.hpp"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDACC_VER_MAJOR__ 12
#define __CUDACC_VER_MINOR__ 9
#define __host__
#define __device__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? void() : ::emulator::fault("%s", "it is false that " #condition))
#define threadIdx (::emulator::position.thread)
#define blockIdx (::emulator::position.block)
#define blockDim (::emulator::position.threads)
#define gridDim (::emulator::position.blocks)

using size_t = emulator::Size;
constexpr int warpSize = 32;
extern "C" int printf(const char*, ...);
extern "C" void* memcpy(void*, const void*, size_t);
extern "C" void* memset(void*, int, size_t);

namespace emulator {

template <class T>
struct Same {
  using Type = T;
};

template <class T>
T argument(const void* address) {
  alignas(T) char bytes[sizeof(T)];
  __builtin_memcpy(bytes, address, sizeof(T));
  return *reinterpret_cast<T*>(bytes);
}

template <auto kFunction, class = decltype(kFunction)>
struct Entry;

template <auto kFunction, class... Parameters>
struct Entry<kFunction, void (*)(Parameters...)> {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "A kernel's parameters exceed 4 KB.");

  template <int... kIndex>
  static void call(void* const* arguments) {
    kFunction(argument<Parameters>(arguments[kIndex])...);
  }

  Entry(const char* name, int most_threads = 1024, int = 0, int = 0) {
    add_kernel({name,
                call<__integer_pack(int(sizeof...(Parameters)))...>,
                most_threads,
                sizeof...(Parameters),
                {sizeof(Parameters)...}});
  }
};

template <class T>
__attribute__((always_inline)) inline void assign(T& output, Bits bits) {
  __builtin_memcpy(&output, &bits, sizeof(T));
}

inline int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warpSize; }

template <class T, class Combine>
T reduce(unsigned mask, T value, Combine combine) {
  Bits values[warpSize];
  for (unsigned rest = gather(mask, value, values) & ~(1u << lane()); rest; rest &= rest - 1)
    value = combine(value, T(values[__builtin_ctz(rest)]));
  return value;
}

// As on a GPU, NaN gives 0, and other values saturate.
template <class T>
T to_integer(double value) {
  constexpr T kLeast = T(-1) < 0 ? T(Bits(1) << (8 * sizeof(T) - 1)) : 0, kMost = ~kLeast;
  return value != value ? 0 : value <= double(kLeast) ? kLeast : value >= double(kMost) ? kMost : T(value);
}

inline float truncated_to_f16(float value) {
  const Bits nearest = to_f16(value);
  return from_f16(nearest - (__builtin_fabsf(from_f16(nearest)) > __builtin_fabsf(value)));
}

inline unsigned permute_bytes(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const unsigned byte = (Bits(high) << 32 | low) >> 8 * (selector & 7) & 255;
    result |= (selector & 8 ? byte / 128 * 255 : byte) << 8 * i;
  }
  return result;
}

}  // namespace emulator

// clang-format off
#define EMULATOR_VECTORS(name, T)                                                  \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                               \
  struct name##3 { T x, y, z; };                                                   \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };    \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                       \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }               \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(float, float) EMULATOR_VECTORS(double, double) EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned) EMULATOR_VECTORS(short, short) EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(uchar, unsigned char) EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)

// Mathematics, from the host's C library.
#define EMULATOR_MATH(name, parameters, arguments)                                                     \
  extern "C" double name parameters(double) noexcept;                                                  \
  extern "C" float name##f parameters(float) noexcept;                                                 \
  inline float name parameters(float) { return name##f arguments; }
#define EMULATOR_ONE(T) (T x)
#define EMULATOR_TWO(T) (T x, T y)
#define EMULATOR_THREE(T) (T x, T y, T z)
#define EMULATOR_UNARY(name) EMULATOR_MATH(name, EMULATOR_ONE, (x))   \
  template <class T> double name(T x) { return name(double(x)); }
#define EMULATOR_BINARY(name) EMULATOR_MATH(name, EMULATOR_TWO, (x, y))   \
  template <class X, class Y> double name(X x, Y y) { return name(double(x), double(y)); }
EMULATOR_UNARY(sqrt) EMULATOR_UNARY(cbrt) EMULATOR_UNARY(exp) EMULATOR_UNARY(exp2) EMULATOR_UNARY(exp10)
EMULATOR_UNARY(expm1) EMULATOR_UNARY(log) EMULATOR_UNARY(log2) EMULATOR_UNARY(log10) EMULATOR_UNARY(log1p)
EMULATOR_UNARY(sin) EMULATOR_UNARY(cos) EMULATOR_UNARY(tan) EMULATOR_UNARY(asin) EMULATOR_UNARY(acos)
EMULATOR_UNARY(atan) EMULATOR_UNARY(sinh) EMULATOR_UNARY(cosh) EMULATOR_UNARY(tanh) EMULATOR_UNARY(erf)
EMULATOR_UNARY(erfc) EMULATOR_UNARY(fabs) EMULATOR_UNARY(floor) EMULATOR_UNARY(ceil) EMULATOR_UNARY(trunc)
EMULATOR_UNARY(round) EMULATOR_UNARY(rint) EMULATOR_UNARY(nearbyint)
EMULATOR_BINARY(pow) EMULATOR_BINARY(fmin) EMULATOR_BINARY(fmax) EMULATOR_BINARY(fmod) EMULATOR_BINARY(atan2)
EMULATOR_BINARY(hypot) EMULATOR_BINARY(copysign) EMULATOR_BINARY(nextafter)
EMULATOR_MATH(fma, EMULATOR_THREE, (x, y, z))

#define EMULATOR_BY_TYPE(T, f)                                                             \
  inline T rsqrt##f(T x) { return 1 / sqrt(double(x)); }                                   \
  inline T sinpi##f(T x) { return sin(3.141592653589793 * fmod(double(x), 2.)); }          \
  inline T cospi##f(T x) { return cos(3.141592653589793 * fmod(double(x), 2.)); }          \
  inline void sincos##f(T x, T* s, T* c) { *s = sin(x), *c = cos(x); }                     \
  inline void sincospi##f(T x, T* s, T* c) { *s = sinpi##f(x), *c = cospi##f(x); }         \
  inline T ldexp##f(T x, int power) { return __builtin_ldexp##f(x, power); }               \
  inline T scalbn##f(T x, int power) { return __builtin_ldexp##f(x, power); }              \
  inline T frexp##f(T x, int* power) { return __builtin_frexp##f(x, power); }              \
  inline int ilogb##f(T x) { return __builtin_ilogb##f(x); }                               \
  inline long long llrint##f(T x) { return emulator::to_integer<long long>(rint(x)); }     \
  inline bool isfinite(T x) { return __builtin_isfinite(x); }                              \
  inline bool isnan(T x) { return x != x; }                                                \
  inline bool isinf(T x) { return __builtin_isinf(x); }                                    \
  inline bool signbit(T x) { return __builtin_signbit(x); }                                \
  inline T abs(T x) { return fabs(x); }                                                    \
  inline T min(T x, T y) { return fmin(x, y); }                                            \
  inline T max(T x, T y) { return fmax(x, y); }
EMULATOR_BY_TYPE(float, f) EMULATOR_BY_TYPE(double, )
inline float rsqrt(float x) { return rsqrtf(x); }
inline float ldexp(float x, int power) { return ldexpf(x, power); }
inline float frexp(float x, int* power) { return frexpf(x, power); }
inline void sincos(float x, float* s, float* c) { sincosf(x, s, c); }
inline int abs(int x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline long long llabs(long long x) { return abs(x); }
template <class X, class Y> auto min(X x, Y y) -> decltype(x + y) { return y < x ? y : x; }
template <class X, class Y> auto max(X x, Y y) -> decltype(x + y) { return y > x ? y : x; }

// The fast intrinsics are exact here.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __sincosf sincosf
#define __fmaf_rn fmaf
#define __fma_rn fma
#define __fsqrt_rn sqrtf
#define __frsqrt_rn rsqrtf
inline float __fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
// `volatile` keeps these from being fused.
#define EMULATOR_ROUNDED(T, letter)                                                        \
  inline T __##letter##add_rn(T x, T y) { volatile T z = x; return z + y; }                \
  inline T __##letter##sub_rn(T x, T y) { volatile T z = x; return z - y; }                \
  inline T __##letter##mul_rn(T x, T y) { volatile T z = x * y; return z; }                \
  inline T __##letter##div_rn(T x, T y) { return x / y; }                                  \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }
EMULATOR_ROUNDED(float, f) EMULATOR_ROUNDED(double, d)

#define EMULATOR_TO_INTEGER(name, T)                                                       \
  inline T __##name##_rn(double x) { return emulator::to_integer<T>(rint(x)); }            \
  inline T __##name##_rz(double x) { return emulator::to_integer<T>(x); }                  \
  inline T __##name##_rd(double x) { return emulator::to_integer<T>(floor(x)); }           \
  inline T __##name##_ru(double x) { return emulator::to_integer<T>(ceil(x)); }
EMULATOR_TO_INTEGER(float2int, int) EMULATOR_TO_INTEGER(float2uint, unsigned) EMULATOR_TO_INTEGER(float2ll, long long)
EMULATOR_TO_INTEGER(double2int, int) EMULATOR_TO_INTEGER(double2ll, long long)
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __double2float_rn(double x) { return x; }

// Bits.
#define EMULATOR_CAST(name, From, To) inline To name(From x) { return emulator::bit_cast<To>(x); }
EMULATOR_CAST(__float_as_uint, float, unsigned) EMULATOR_CAST(__uint_as_float, unsigned, float)
EMULATOR_CAST(__float_as_int, float, int) EMULATOR_CAST(__int_as_float, int, float)
EMULATOR_CAST(__double_as_longlong, double, long long) EMULATOR_CAST(__longlong_as_double, long long, double)
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline double __hiloint2double(int high, int low) { return __longlong_as_double(emulator::Bits(high) << 32 | unsigned(low)); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __brev(unsigned x) { unsigned y = 0; for (int i = 0; i < 32; ++i) y |= (x >> i & 1) << (31 - i); return y; }
inline unsigned __umulhi(unsigned x, unsigned y) { return emulator::Bits(x) * y >> 32; }
inline unsigned long long __umul64hi(unsigned long long x, unsigned long long y) { return __uint128_t(x) * y >> 64; }
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned s) { return emulator::permute_bytes(x, y, s & 0x7777); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned n) { return (emulator::Bits(high) << 32 | low) >> n % 32; }
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned n) { return (emulator::Bits(high) << 32 | low) << n % 32 >> 32; }

// Memory. Only one thread runs at a time, so every access is atomic and ordered.
#define EMULATOR_LOAD(name) template <class T> T name(const T* address) { return *address; }
#define EMULATOR_STORE(name) template <class T> void name(T* address, typename emulator::Same<T>::Type x) { *address = x; }
EMULATOR_LOAD(__ldg) EMULATOR_LOAD(__ldca) EMULATOR_LOAD(__ldcg) EMULATOR_LOAD(__ldcs) EMULATOR_LOAD(__ldlu)
EMULATOR_LOAD(__ldcv) EMULATOR_STORE(__stwb) EMULATOR_STORE(__stcg) EMULATOR_STORE(__stcs) EMULATOR_STORE(__stwt)
#define EMULATOR_ATOMIC(name, result)                                                      \
  template <class T> T name(T* address, typename emulator::Same<T>::Type x) {              \
    const T old = *address; *address = result; return old;                                 \
  }
EMULATOR_ATOMIC(atomicAdd, old + x) EMULATOR_ATOMIC(atomicSub, old - x) EMULATOR_ATOMIC(atomicExch, x)
EMULATOR_ATOMIC(atomicMin, min(old, x)) EMULATOR_ATOMIC(atomicMax, max(old, x)) EMULATOR_ATOMIC(atomicAnd, old & x)
EMULATOR_ATOMIC(atomicOr, old | x) EMULATOR_ATOMIC(atomicXor, old ^ x) EMULATOR_ATOMIC(atomicInc, old >= x ? 0 : old + 1)
EMULATOR_ATOMIC(atomicDec, old == 0 || old > x ? x : old - 1)
inline float2 atomicAdd(float2* a, float2 x) { return {atomicAdd(&a->x, x.x), atomicAdd(&a->y, x.y)}; }
inline float4 atomicAdd(float4* a, float4 x) {
  return {atomicAdd(&a->x, x.x), atomicAdd(&a->y, x.y), atomicAdd(&a->z, x.z), atomicAdd(&a->w, x.w)};
}
#define atomicAdd_block atomicAdd
#define atomicAdd_system atomicAdd
template <class T> T atomicCAS(T* address, typename emulator::Same<T>::Type expected, typename emulator::Same<T>::Type x) {
  const T old = *address; if (old == expected) *address = x; return old;
}
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __threadfence_system() {}
inline void __trap() { emulator::fault("trap"); }
inline size_t __cvta_generic_to_shared(const void* pointer) { return emulator::to_shared(pointer); }
inline void* __cvta_shared_to_generic(size_t address) { return emulator::shared_pointer(address, 0); }
inline size_t __cvta_generic_to_global(const void* pointer) { return size_t(pointer); }

// Blocks and warps.
inline void __syncthreads() { emulator::block_barrier(0, 0, true); }
inline int __syncthreads_count(int vote) { return emulator::block_barrier(0, 0, true, emulator::Reduction::count, vote); }
inline int __syncthreads_and(int vote) { return emulator::block_barrier(0, 0, true, emulator::Reduction::all, vote); }
inline int __syncthreads_or(int vote) { return emulator::block_barrier(0, 0, true, emulator::Reduction::any, vote); }
inline void __syncwarp(unsigned mask = ~0u) { emulator::warp_barrier(mask); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote); }
inline int __any_sync(unsigned mask, int vote) { return emulator::ballot(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return emulator::ballot(mask, !vote) == 0; }
// Each lane runs by itself, which CUDA allows.
inline unsigned __activemask() { return 1u << emulator::lane(); }
#define EMULATOR_SHUFFLE(name, mode)                                                                       \
  template <class T> auto name(unsigned mask, T x, int lane, int width = warpSize) {                       \
    using namespace emulator;                                                                              \
    return bit_cast<decltype(+x)>(shuffle(Shuffle::mode, mask, bit_cast<Bits>(+x), lane, width));          \
  }
EMULATOR_SHUFFLE(__shfl_sync, idx) EMULATOR_SHUFFLE(__shfl_up_sync, up) EMULATOR_SHUFFLE(__shfl_down_sync, down)
EMULATOR_SHUFFLE(__shfl_xor_sync, bfly)
#define EMULATOR_REDUCE(name, result)                                                                      \
  template <class T> T __reduce_##name##_sync(unsigned mask, T value) {                                    \
    return emulator::reduce(mask, value, [](T x, T y) { return result; });                                 \
  }
EMULATOR_REDUCE(add, x + y) EMULATOR_REDUCE(min, min(x, y)) EMULATOR_REDUCE(max, max(x, y))
EMULATOR_REDUCE(and, x & y) EMULATOR_REDUCE(or, x | y) EMULATOR_REDUCE(xor, x ^ y)
    // clang-format on

    template <class T>
    unsigned __match_any_sync(unsigned mask, T value) {
  emulator::Bits values[warpSize], own = emulator::bit_cast<emulator::Bits>(value);
  unsigned lanes = emulator::gather(mask, own, values);
  for (int lane = 0; lane < warpSize; ++lane) lanes &= ~(unsigned(values[lane] != own) << lane);
  return lanes;
}
