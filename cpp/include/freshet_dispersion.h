/* D3 dispersion for a system that is spread over processes. It reaches far beyond a domain's ghosts, so it is taken out
 * of the model, and runs on atoms of its own. The conventions are those of freshet.h. */
#ifndef FRESHET_DISPERSION_H
#define FRESHET_DISPERSION_H

#include "freshet.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct freshet_dispersion freshet_dispersion;

/* Moves the model's D3 into `dispersion`, or sets that to NULL if there is none. The model can then run a domain.
 * No other thread may be using the model. Engines that were made from it keep their D3. */
freshet_status freshet_model_take_dispersion(freshet_model* model, freshet_dispersion** dispersion);
/* Engines made from it stay valid. */
void freshet_dispersion_free(freshet_dispersion* dispersion);
double freshet_dispersion_cutoff(const freshet_dispersion* dispersion);
/* Non-zero if both give the same results for the elements that both have. */
int32_t freshet_dispersion_equal(const freshet_dispersion* first, const freshet_dispersion* second);

/* `values` has an entry for each atom, and the owned atoms' are set. Fill each other atom's with its owner's. All
 * processes with the same wish for centroid virials make the same number of calls, with or without atoms. A non-zero
 * answer ends the computation with FRESHET_INTERRUPTED. */
typedef int (*freshet_broadcast)(void* context, double* values);

typedef struct freshet_dispersion_domain {
  /* The whole system's cell. The atoms are the owned ones, and then at least those others that have an image within the
   * cutoff of one. Each is listed once, with no images. FRESHET_NO_ATOM leaves an atom out. */
  freshet_structure structure;
  int64_t owned;
  freshet_broadcast broadcast; /* NULL if there is no other process */
  void* context;
} freshet_dispersion_domain;

typedef struct freshet_dispersion_engine freshet_dispersion_engine;

freshet_status freshet_dispersion_engine_create(const freshet_dispersion* dispersion, const freshet_options* options,
                                                freshet_dispersion_engine** engine);
void freshet_dispersion_engine_free(freshet_dispersion_engine* engine);
/* The arrays of `results` have a row for each owned atom, which is complete. An atom has half of each of its pairs'
 * energy. Any domain may follow any other. */
freshet_status freshet_dispersion_engine_compute(freshet_dispersion_engine* engine,
                                                 const freshet_dispersion_domain* domain,
                                                 freshet_domain_results* results);
/* The bytes that it holds on its device for the atoms. */
int64_t freshet_dispersion_engine_memory(const freshet_dispersion_engine* engine);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
