// For long functions with several callers and for long loop bodies, whose copies make a GPU kernel slow to compile.
#pragma once

#ifdef __CUDACC_RTC__
#define FRESHET_OUT_OF_LINE inline __device__ __attribute__((noinline))
#define FRESHET_ROLLED _Pragma("unroll 1")
#else
#define FRESHET_OUT_OF_LINE inline
#define FRESHET_ROLLED
#endif
