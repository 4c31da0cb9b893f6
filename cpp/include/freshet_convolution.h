/* The streaming convolution on its own, on the caller's arrays: what freshet.torch is built on. It is not installed,
 * and may change in any release.
 *
 * With g the output's adjoint, F = sum over edges of g[receiver] . product(x[sender], Y; h W) is linear in each of
 * x, Y, h, W and g. The output is dF/dg, and every derivative of any order is made of F's five partial derivatives. */
#ifndef FRESHET_CONVOLUTION_H
#define FRESHET_CONVOLUTION_H

#include "freshet.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum { FRESHET_FACTOR_X, FRESHET_FACTOR_Y, FRESHET_FACTOR_H, FRESHET_FACTOR_W, FRESHET_FACTOR_G, FRESHET_FACTORS };

/* In a row, a block is laid out [channel][component], as in e3nn. */
typedef struct freshet_block {
  int32_t channels, degree;
} freshet_block;

typedef struct freshet_path {
  int32_t input, output; /* blocks */
  int32_t first_harmonic, edge_degree;
  int32_t mixes; /* 0: uvu, which keeps the channels; 1: uvw, which connects them all */
  /* Input channel u has column first_weight + u * weight_stride of W; if it mixes, plus the output channel. */
  int32_t first_weight, weight_stride;
  const double* coupling; /* [input's components][harmonic's components][output's components] */
} freshet_path;

typedef struct freshet_product {
  int32_t input_count, output_count, path_count;
  const freshet_block *inputs, *outputs;
  const freshet_path* paths;
  int32_t harmonics, weights; /* the columns of Y and of W */
} freshet_product;

/* Arrays are dense and on the convolution's device. On a GPU, work is only queued on `stream`. */
typedef struct freshet_edges {
  int64_t count, senders, receivers;
  void* order; /* 8 * (receivers + 2) + 12 * (count + 3 * receivers) bytes */
  void* stream;
} freshet_edges;

typedef struct freshet_derivatives {
  int64_t hidden;                       /* the columns of h */
  const void* factors[FRESHET_FACTORS]; /* g may be NULL if only the output is asked for */
  /* For GPUs only. If any of these changes of x, Y and h is given, the results are their own changes along them. */
  const void* tangents[FRESHET_FACTOR_W];
  void* results[FRESHET_FACTORS]; /* dF by each factor, or NULL */
} freshet_derivatives;

typedef struct freshet_convolution freshet_convolution;

freshet_status freshet_convolution_create(const freshet_product* product, const freshet_options* options,
                                          freshet_convolution** convolution);
void freshet_convolution_free(freshet_convolution* convolution);
/* Fills edges->order. An index out of range is a failure. As a GPU is not waited for, there it makes the results
 * NaN, and is the failure of a later call. */
freshet_status freshet_convolution_order(freshet_convolution* convolution, const freshet_edges* edges,
                                         const int64_t* senders, const int64_t* receivers);
/* The bytes of work space that the next function needs. */
size_t freshet_convolution_space(const freshet_convolution* convolution, const freshet_edges* edges,
                                 const freshet_derivatives* derivatives);
/* `space` is aligned to 64 bytes, and on a GPU the results to 16. */
freshet_status freshet_convolution_derive(freshet_convolution* convolution, const freshet_edges* edges,
                                          const freshet_derivatives* derivatives, void* space);
/* Compiles every GPU kernel for an architecture and a block's shared memory, and gives their size. Needs no GPU. */
freshet_status freshet_convolution_compile(const freshet_product* product, const freshet_options* options,
                                           int32_t architecture, int32_t shared_bytes, size_t* size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
