/* Direct routes for the rows that domains exchange: from GPU to GPU where they can, and one message to each neighbour.
 *
 * A halo stands in for a domain's freshet_exchange. It needs of the caller only a way to gather short messages while it
 * is set up. Each process of the system is a rank, and has one halo. */
#ifndef FRESHET_HALO_H
#define FRESHET_HALO_H

#include "freshet.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* From the fastest to the slowest. */
typedef enum freshet_route {
  FRESHET_ROUTE_BEST = 0,          /* the first of the others that works on all ranks */
  FRESHET_ROUTE_IPC = 1,           /* CUDA IPC within a node, and NCCL between nodes */
  FRESHET_ROUTE_NCCL = 2,          /* NCCL within a node too */
  FRESHET_ROUTE_SHARED_MEMORY = 3, /* of the host, if there is one node */
  FRESHET_ROUTE_CALLBACK = 4       /* no direct route: each domain's own freshet_exchange */
} freshet_route;

/* Whether a GPU computes the atoms that it does not export while rows travel. By default it does if they are many. */
typedef enum freshet_overlap {
  FRESHET_OVERLAP_AUTO = 0,
  FRESHET_OVERLAP_ALWAYS = 1,
  FRESHET_OVERLAP_NEVER = 2
} freshet_overlap;

typedef struct freshet_message {
  const void* bytes;
  size_t size;
} freshet_message;

/* Called on all ranks together. Sets all[r] to rank r's message, which must last until the next call. Most calls have
 * only empty messages. A non-zero answer ends the set-up with FRESHET_INTERRUPTED. */
typedef int (*freshet_gather)(void* context, freshet_message own, freshet_message* all);

/* From `route` on, zeros are the defaults. All ranks must give the same `ranks` and `route`. */
typedef struct freshet_halo_options {
  int32_t rank, ranks;
  freshet_gather gather;
  void* context;
  freshet_route route; /* any but FRESHET_ROUTE_BEST is an error if it does not work */
  freshet_overlap overlap;
  double timeout;          /* the seconds that a route has to start, and again to pass its probe; 0: 120 */
  const char* node;        /* a name that the ranks of one machine share; NULL: that of the host */
  const char* const* nccl; /* NULL, or a NULL-terminated list of NCCL libraries to try after the system's */
} freshet_halo_options;

/* The points of this rank's domain that it has in common with another. Its `exports` are the other's `imports`, in
 * the same order, and the reverse. Points that both domains leave out may be among them. A rank may be its own
 * neighbour, and then treats periodic images as imports. */
typedef struct freshet_neighbour {
  int32_t rank;
  int64_t export_count, import_count;
  const int32_t *exports, *imports;
} freshet_neighbour;

/* The texts last until the next freshet_halo_connect. */
typedef struct freshet_halo_state {
  freshet_route route;     /* FRESHET_ROUTE_BEST until a model has rows to exchange */
  const char* description; /* of a direct route; otherwise empty */
  const char* trouble;     /* why faster routes were given up, with remedies; empty if none was */
  /* Non-zero after a computation that failed in the middle of an exchange. The neighbours may wait for this rank's rows
   * for ever, so end the job without any collective call. */
  int32_t broken;
} freshet_halo_state;

typedef struct freshet_halo freshet_halo;

freshet_status freshet_halo_create(const freshet_halo_options* options, freshet_halo** halo);
/* Its memory is freed with the last engine that it was connected to. Neighbours should do so within a few seconds. */
void freshet_halo_free(freshet_halo* halo);

/* All ranks call this together whenever their neighbours, their points or their engines change, and then set the
 * engines' domains. The engines must share a device. New links are probed with a known pattern; if one fails, all ranks
 * go on to the next route, and keep to it.
 *
 * With a direct route, a domain's `exchange` is still called before each exchange, with `rows` NULL, so that it can
 * stop all domains together. A rank waits for a slow neighbour as long as it takes, but fails if the neighbour on its
 * node has ended, or NCCL reports an error. */
freshet_status freshet_halo_connect(freshet_halo* halo, freshet_engine* const* engines, int32_t engine_count,
                                    const freshet_neighbour* neighbours, int32_t neighbour_count);
freshet_halo_state freshet_halo_inspect(const freshet_halo* halo);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
