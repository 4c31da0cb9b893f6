/* Freshet's core: energies, forces and virials of equivariant interatomic potentials.
 *
 * Units are eV and Angstrom. No exception leaves these functions. After any failure, every object is still usable.
 * A model may be shared between threads; an engine serves one call at a time. */
#ifndef FRESHET_H
#define FRESHET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum freshet_status {
  FRESHET_OK = 0,
  FRESHET_BAD_ARGUMENT = 1,
  FRESHET_BAD_MODEL = 2,
  FRESHET_BAD_STRUCTURE = 3,
  FRESHET_BAD_DEVICE = 4,
  FRESHET_OUT_OF_MEMORY = 5,
  FRESHET_INTERRUPTED = 6,
  FRESHET_INTERNAL_ERROR = 7
} freshet_status;

/* The cause and remedy of this thread's latest failure. Valid until its next one. */
const char* freshet_error(void);

/* ---- Models ---- */

typedef struct freshet_model freshet_model;

/* Validates and copies the content of a .freshet file. */
freshet_status freshet_model_load(const void* content, size_t size, freshet_model** model);
/* Engines made from the model stay valid. */
void freshet_model_free(freshet_model* model);
double freshet_model_cutoff(const freshet_model* model);
/* Returns the number of elements and points `numbers` at their atomic numbers. */
int32_t freshet_model_elements(const freshet_model* model, const int32_t** numbers);

/* ---- Engines ---- */

typedef enum freshet_backend { FRESHET_CPU = 0, FRESHET_CUDA = 1, FRESHET_REFERENCE = 2 } freshet_backend;

/* All zeros are the defaults. */
typedef struct freshet_options {
  freshet_backend backend;
  int32_t float64;          /* the reference back end always computes in float64 */
  int32_t gpu;              /* CUDA's index of the device */
  int32_t threads;          /* 0: OMP_NUM_THREADS, or else the affinity mask */
  const char* const* nvrtc; /* NULL, or a NULL-terminated list of NVRTC libraries to try before the system's */
  const char* kernel_cache; /* NULL, or a folder for compiled GPU kernels */
  int32_t deterministic;    /* the same bits for a structure, whatever the run, the threads and the earlier calls */
} freshet_options;

typedef struct freshet_structure {
  int64_t atoms;
  const int32_t* numbers;  /* [atoms] atomic numbers */
  const double* positions; /* [atoms][3], anywhere in or outside the cell */
  double cell[3][3];       /* one vector a row; those of directions that are not periodic are not used */
  int32_t periodic[3];
} freshet_structure;

/* A virial is dE/dstrain in the order xx yy zz yz xz xy: the stress times the volume. Arrays are the caller's. */
typedef struct freshet_results {
  double energy;
  double virial[6];
  double* energies; /* [atoms], or NULL */
  double* forces;   /* [atoms][3], or NULL */
  double* virials;  /* [atoms][6], or NULL; each edge's share goes half to either end */
} freshet_results;

typedef struct freshet_engine_state {
  const char* description; /* lives as long as the engine */
  int32_t threads;
  int64_t list_builds; /* how often the neighbour list has been built */
  int64_t memory;      /* bytes held on the engine's device */
} freshet_engine_state;

typedef struct freshet_engine freshet_engine;

/* Polled on the calling thread during a computation. A non-zero answer ends it with FRESHET_INTERRUPTED. */
typedef int (*freshet_interrupt)(void* context);

freshet_status freshet_engine_create(const freshet_model* model, const freshet_options* options,
                                     freshet_engine** engine);
void freshet_engine_free(freshet_engine* engine);
/* Any structure may follow any other; the neighbour list is kept while it is valid. `interrupt` may be NULL. */
freshet_status freshet_engine_compute(freshet_engine* engine, const freshet_structure* structure,
                                      freshet_results* results, freshet_interrupt interrupt, void* context);
freshet_engine_state freshet_engine_inspect(const freshet_engine* engine);

/* ---- One domain of a system that is spread over processes ---- */

typedef enum freshet_direction { FRESHET_FEATURES = 0, FRESHET_ADJOINTS = 1 } freshet_direction;

/* Moves `rows` between domains. It has a row of `width` floats, or doubles in float64, for each export and then each
 * import. FRESHET_FEATURES: fill each import's row with that of its owner's export. FRESHET_ADJOINTS: add each import's
 * row to that of its owner's export, which arrives zeroed. Domains with the same model, precision and wish for
 * centroid virials make the same calls in the same order, with or without atoms. A non-zero answer ends the
 * computation with FRESHET_INTERRUPTED. */
typedef int (*freshet_exchange)(void* context, freshet_direction direction, void* rows, int32_t width);

#define FRESHET_NO_ATOM (-1)

/* Points are the owned atoms and then the ghosts: the other domains' atoms and the periodic images that can come
 * within the cutoff of an owned atom. The arrays are copied. */
typedef struct freshet_domain {
  int64_t owned, points;
  const int32_t* numbers;   /* [points] atomic numbers; FRESHET_NO_ATOM leaves a point out */
  const int64_t* labels;    /* [points] what messages call each atom */
  const int32_t* originals; /* [points] the first point that is the same atom and is not left out; often itself */
  int64_t export_count;
  const int32_t* exports; /* the owned atoms that other domains import, each once */
  /* The imports are the ghosts that are their own originals and are not left out, in their order. */
  freshet_exchange exchange; /* NULL if there is no other domain */
  void* context;
} freshet_domain;

/* The energy and virial are those of the owned atoms' energies U_i. Arrays have a row for each point, and may be NULL.
 * An atom's value is the sum over its points in all domains. */
typedef struct freshet_domain_results {
  freshet_results common;
  /* [points][3][3]: entry [p][a][b] is the sum over i of (r_p - r_i)_a dU_i/dr_p,b, through all layers. The heat flux
   * is the sum over p of e_p v_p - W_p v_p. Asking for it costs about four evaluations. */
  double* centroid_virials;
} freshet_domain_results;

/* Holds until the next such call or freshet_engine_compute. Not for the reference back end. */
freshet_status freshet_engine_set_domain(freshet_engine* engine, const freshet_domain* domain);
/* `positions` is [points][3]. The engine builds and keeps its own neighbour list among the points. */
freshet_status freshet_engine_compute_domain(freshet_engine* engine, const double* positions,
                                             freshet_domain_results* results);

/* ---- Hardware ---- */

/* The instruction sets that this CPU runs, best first; NULL past the last. FRESHET_ISA picks one for new engines. */
const char* freshet_instruction_set(int32_t index);
/* Sets `description` to that of a CUDA device, valid until this thread's next call, or to NULL past the last. */
freshet_status freshet_gpu(int32_t index, const char** description);
/* Compiles a model's GPU kernels for an architecture such as 90, and gives the binary's size. Needs no GPU. */
freshet_status freshet_compile_kernels(const freshet_model* model, const freshet_options* options, int32_t architecture,
                                       size_t* size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
