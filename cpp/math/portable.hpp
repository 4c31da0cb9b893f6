// The headers in this folder are compiled both for the CPU and, by NVRTC, for the GPU. They use no standard library.
#pragma once

#ifdef __CUDACC_RTC__
#define FRESHET_INLINE __device__ __forceinline__
#define FRESHET_UNROLL _Pragma("unroll")
// For loops over channels, whose number is a constant only in the GPU's source.
#define FRESHET_GPU_UNROLL _Pragma("unroll")
#define FRESHET_GPU_UNROLL_4 _Pragma("unroll 4")
#else
#include <math.h>
// Forced, so that no copy compiled for one instruction set is ever linked into the code of another.
#define FRESHET_INLINE inline __attribute__((always_inline))
#define FRESHET_UNROLL _Pragma("GCC unroll 32")
#define FRESHET_GPU_UNROLL
#define FRESHET_GPU_UNROLL_4
#endif

namespace freshet {

using Offset = long long;

// A function's value and derivative.
template <class T>
struct Sloped {
  T value, slope;
};

// The C library's names, chosen by type.
#define FRESHET_BY_TYPE(name, function)                         \
  FRESHET_INLINE float name(float x) { return function##f(x); } \
  FRESHET_INLINE double name(double x) { return function(x); }
FRESHET_BY_TYPE(exponential, exp)
FRESHET_BY_TYPE(complementary_error, erfc)
FRESHET_BY_TYPE(hyperbolic_tangent, tanh)
FRESHET_BY_TYPE(log_of_one_plus, log1p)
#undef FRESHET_BY_TYPE

FRESHET_INLINE float raised(float x, float power) { return powf(x, power); }
FRESHET_INLINE double raised(double x, double power) { return pow(x, power); }

}  // namespace freshet
