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

/* If this thread's latest call with a status found a model file damaged: what is wrong with it, as a phrase with no
 * remedy. Otherwise NULL. Valid until the thread's next such call. */
const char* freshet_model_fault(void);

/* ---- Models ---- */

typedef struct freshet_model freshet_model;

/* Validates and copies the content of a .freshet file. */
freshet_status freshet_model_load(const void* content, size_t size, freshet_model** model);
/* The same for a file that is open for reading, whose descriptor the caller may then close. Experts, which are most of
 * UMA, stay in the file until they are needed. It may be deleted or replaced, but if it is overwritten, a computation
 * that needs them fails with FRESHET_BAD_MODEL. */
freshet_status freshet_model_open(int descriptor, freshet_model** model);
/* Engines made from the model stay valid. */
void freshet_model_free(freshet_model* model);
double freshet_model_cutoff(const freshet_model* model);
/* Non-zero if the upstream file does not record its unit of energy, and nobody has stated it. It is taken as eV. */
int32_t freshet_model_unit_is_assumed(const freshet_model* model);
/* Returns the number of elements and points `numbers` at their atomic numbers. */
int32_t freshet_model_elements(const freshet_model* model, const int32_t** numbers);
/* Non-zero if each structure must come with its charge and spin. Such a model can't run a domain. */
int32_t freshet_model_reads_state(const freshet_model* model);
/* Whether it has Coulomb sums, which reach beyond the cutoff and read the cell. */
int32_t freshet_model_is_long_range(const freshet_model* model);
/* Several such sums magnify each other's rounding errors, by more the longer the structure. Use float64 by default if a
 * cell vector, or an open structure's extent, is longer than this many A. It is infinite for other models. */
double freshet_model_float32_length(const freshet_model* model);
/* Besides or in place of an energy, a model may have named outputs with a row for each atom. 0 if it lacks this one. */
int32_t freshet_model_output_width(const freshet_model* model, const char* name);
/* A model whose engines serve only freshet_engine_compute_gradient, for an output with one channel in each block. */
freshet_status freshet_model_for_gradients(const freshet_model* model, const char* name, freshet_model** result);
/* The width of the output "features". */
int32_t freshet_model_features(const freshet_model* model);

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
  /* The total charge and the spin multiplicity, if `has_state` is not 0. A model that reads them needs them. */
  int32_t has_state;
  double charge, spin;
} freshet_structure;

/* A virial is dE/dstrain in the order xx yy zz yz xz xy: the stress times the volume. Arrays are the caller's. */
typedef struct freshet_results {
  double energy;
  double virial[6];
  double* energies; /* [atoms], or NULL */
  double* forces;   /* [atoms][3], or NULL */
  double* virials;  /* [atoms][6], or NULL; each edge's share goes half to either end. Refused with Coulomb sums. */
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
/* An engine that gives the mean of several models, from one neighbour list. It can't run a domain. */
freshet_status freshet_engine_create_mean(const freshet_model* const* models, int32_t count,
                                          const freshet_options* options, freshet_engine** engine);
void freshet_engine_free(freshet_engine* engine);
/* Any structure may follow any other; the neighbour list is kept while it is valid. `interrupt` may be NULL. */
freshet_status freshet_engine_compute(freshet_engine* engine, const freshet_structure* structure,
                                      freshet_results* results, freshet_interrupt interrupt, void* context);
freshet_engine_state freshet_engine_inspect(const freshet_engine* engine);
/* Fills results[i] from engines[i], over one neighbour list: that of the first engine with the longest cutoff. The
 * engines must be distinct, and have the same back end, precision and device. The call counts as each one's own. */
freshet_status freshet_committee_compute(freshet_engine* const* engines, int32_t count,
                                         const freshet_structure* structure, freshet_results* results,
                                         freshet_interrupt interrupt, void* context);
/* `rows` is [atoms][freshet_model_output_width()]. A row goes by block, then component, then channel. */
freshet_status freshet_engine_compute_output(freshet_engine* engine, const freshet_structure* structure,
                                             const char* name, double* rows, freshet_interrupt interrupt,
                                             void* context);
/* The same rows from the engine's latest computation, which had this many atoms. A mean gives that of its models. */
freshet_status freshet_engine_read_output(freshet_engine* engine, const char* name, int64_t atoms, double* rows);
/* Sets `gradient`, [atoms][3], to that of the sum of an output's entries times `weights`, [atoms][its width]. The
 * engine's model comes from freshet_model_for_gradients. */
freshet_status freshet_engine_compute_gradient(freshet_engine* engine, const freshet_structure* structure,
                                               const double* weights, double* gradient, freshet_interrupt interrupt,
                                               void* context);
/* As freshet_engine_compute_output, for the output "features". */
freshet_status freshet_engine_compute_features(freshet_engine* engine, const freshet_structure* structure,
                                               double* features, freshet_interrupt interrupt, void* context);

/* ---- Springs, which add to the energy in batches and in dynamics ---- */

#define FRESHET_TO_POINT (-1)
#define FRESHET_TO_PLANE (-2)

/* Its energy is stiffness / 2 times the square of what a distance has beyond the threshold. The distance is from the
 * atom `first` to the nearest image of the atom `second`, or with FRESHET_TO_POINT to that of the point `vector`.
 * With FRESHET_TO_PLANE, it is the atom's coordinate along the unit `vector`. */
typedef struct freshet_spring {
  int32_t first, second;
  double stiffness, threshold;
  double vector[3];
} freshet_spring;

/* ---- Batches: structures that relax together, and share each force call ---- */

typedef enum freshet_optimizer { FRESHET_LBFGS = 0, FRESHET_FIRE = 1 } freshet_optimizer;

/* What a cell that relaxes must keep. The volume of a slab is its area. */
typedef enum freshet_cell_constraint {
  FRESHET_FREE_CELL = 0,
  FRESHET_CONSTANT_VOLUME = 1,
  FRESHET_CONSTANT_SHAPE = 2
} freshet_cell_constraint;

typedef struct freshet_batch_options {
  freshet_optimizer optimizer;
  int64_t steps;               /* the most for a structure; with none, each is only evaluated */
  double fmax;                 /* a structure has converged when each atom's force, and the cell's, is below this */
  double pressure;             /* on cells that relax, in eV/A^3 */
  int32_t fixed_strains[3][3]; /* of cells that relax */
  int64_t atoms;               /* the most in one force call; 0: enough to fill the device, as far as memory allows */
  freshet_cell_constraint cell_constraint;
  int32_t keep_trajectories; /* give each outcome its `trajectory` */
  /* NULL, or the names of the outputs that outcomes carry, and then NULL. With them and no steps, the model need not
   * have an energy, which is then NaN. */
  const char* const* outputs;
} freshet_batch_options;

typedef struct freshet_job {
  int64_t label; /* comes back with the outcome */
  freshet_structure structure;
  int32_t relax_cell;
  const uint8_t* fixed;    /* NULL, or [atoms][3]: Cartesian coordinates that only move with the cell */
  int64_t operations;      /* of the symmetry to keep, which must be a group; or 0 */
  const double* rotations; /* [operations][3][3], acting on Cartesian columns */
  const int32_t* images;   /* [operations][atoms]: the atom to which each operation takes each atom */
  double pressure;         /* added to the batch's */
  int32_t single_point;    /* only evaluate it, whatever the batch's steps */
  int64_t spring_count;
  const freshet_spring* springs;
} freshet_job;

typedef struct freshet_outcome {
  int64_t label;
  const char* error; /* NULL, or why this structure failed */
  int32_t converged;
  int64_t evaluations;         /* one more than the steps; 0 if the first one failed, and there are no results */
  freshet_structure structure; /* as at the last of them */
  freshet_results results;     /* with no constraint applied, and no `virials` */
  /* NULL, or [evaluations]: the structure and results before the first step and after each */
  const struct freshet_outcome* trajectory;
  const double* const* outputs; /* with the results: [atoms][its width] for each of the batch's outputs */
} freshet_outcome;

typedef struct freshet_batch_state {
  int32_t has_room;   /* whether the next force call could take more; what is added beyond that waits */
  int64_t atom_steps; /* the atoms evaluated so far */
} freshet_batch_state;

typedef struct freshet_batch freshet_batch;

/* The engine must outlive the batch, whose calls count as the engine's own. */
freshet_status freshet_batch_create(freshet_engine* engine, const freshet_batch_options* options,
                                    freshet_batch** batch);
void freshet_batch_free(freshet_batch* batch);
/* Copies the arrays. A bad structure is no failure here: its outcome has the error. */
freshet_status freshet_batch_add(freshet_batch* batch, const freshet_job* job);
/* Steps until some structures end; none means that the batch is empty. The outcomes last until the next such call. */
freshet_status freshet_batch_advance(freshet_batch* batch, const freshet_outcome** outcomes, int64_t* count,
                                     freshet_interrupt interrupt, void* context);
freshet_batch_state freshet_batch_inspect(const freshet_batch* batch);

/* ---- Molecular dynamics of one or more replicas, which stay on the engine's device during a run ---- */

/* Masses are in u, so the unit of time is Angstrom * sqrt(u / eV), about 10.18 fs. */
typedef struct freshet_dynamics_options {
  double timestep;
  double friction;      /* of BAOAB Langevin dynamics; with none, velocity Verlet */
  double cell_mobility; /* of stochastic cell rescaling: a compressibility over a time; or 0 */
  uint64_t seed;        /* with the replica's index, the step and the atom's index, it fixes each random number */
  /* With 0, a thermostat holds the centre of mass at rest from the first step on, along each direction in which nothing
   * anchors the replica, and the barostat's ideal gas has one atom fewer. Otherwise the centre is thermostatted too. */
  int32_t free_centre_of_mass;
  double rescaling_rate;      /* of Bussi's thermostat: one over the kinetic energy's relaxation time; or 0 */
  double max_force_deviation; /* for the mean of several models: a replica stops once an atom's is larger; or 0 */
} freshet_dynamics_options;

/* A value that is linear in the step between the points, and constant outside them. */
typedef struct freshet_ramp {
  int64_t count;
  const double* points; /* [count][2]: a step and the value, by rising step */
} freshet_ramp;

/* The vector positions[second] + image * cell - positions[first] keeps this length. */
typedef struct freshet_bond {
  int32_t first, second;
  double length;
  int32_t image[3];
} freshet_bond;

/* From `thermal_energy_ramp` on, all zeros are the defaults. Positions and momenta should obey the constraints. */
typedef struct freshet_replica {
  freshet_structure structure;
  const double* masses;                            /* [atoms] */
  const double* momenta;                           /* [atoms][3] */
  const uint8_t* fixed;                            /* NULL, or [atoms][3] */
  double thermal_energy;                           /* Boltzmann's constant times the temperature */
  double pressure;                                 /* in eV/A^3 */
  int64_t step;                                    /* 0, or that of the frame from which a run goes on */
  freshet_ramp thermal_energy_ramp, pressure_ramp; /* one that has points takes the place of the constant */
  const double* free_directions; /* NULL, or [atoms][3][3]: the projector onto the line or plane in which each moves */
  int64_t bond_count;
  const freshet_bond* bonds;
  int64_t spring_count;
  const freshet_spring* springs;
  int64_t degrees_of_freedom; /* that the constraints and the centre of mass leave; Bussi's thermostat needs them */
  int32_t fix_centre_of_mass; /* in every direction, with or without a thermostat */
  /* The barostat multiplies positions and periodic cell vectors, as rows, by the exponential of a sum of these
   * matrices, whose squared norms scale the mobility. With none, it is isotropic. */
  int32_t strain_count;
  const double* strains;  /* [strain_count][3][3], up to six */
  double supplied_energy; /* 0, or that of the frame from which a run goes on */
  int32_t stopped;        /* it is only evaluated, and keeps the later replicas' indices as they were */
} freshet_replica;

/* Arrays are the caller's, and may be NULL. */
typedef struct freshet_frame {
  int64_t step;
  double cell[3][3];
  double* positions;        /* [atoms][3], never wrapped */
  double* momenta;          /* [atoms][3] */
  freshet_results results;  /* the model's alone; `virials` is not filled */
  double* force_deviations; /* [atoms]: the root mean square distance of the models' forces from their mean */
  double spring_energy;
  double supplied_energy; /* by the thermostat and the barostat; the total energy less this is conserved */
  double pressure_times_volume[3]
                              [3]; /* with a barostat: the molecular tensor, with its kinetic part and the springs' */
  int32_t stopped;                 /* it has broken down, passed the bound on the deviation, or come stopped */
  const char* error;               /* NULL, or why it broke down; lives as long as the dynamics */
} freshet_frame;

typedef struct freshet_dynamics freshet_dynamics;

/* The engine must outlive the dynamics, whose calls count as the engine's own. */
freshet_status freshet_dynamics_create(freshet_engine* engine, const freshet_dynamics_options* options,
                                       freshet_dynamics** dynamics);
void freshet_dynamics_free(freshet_dynamics* dynamics);
/* Copies the arrays. */
freshet_status freshet_dynamics_add(freshet_dynamics* dynamics, const freshet_replica* replica);
/* Evaluates new replicas, and takes each to step `until`. After a failure, each is at its last complete step.
 * One that breaks down gives FRESHET_BAD_STRUCTURE and is stopped, so that the next call goes on with the others. */
freshet_status freshet_dynamics_run(freshet_dynamics* dynamics, int64_t until, freshet_interrupt interrupt,
                                    void* context);
freshet_status freshet_dynamics_read(freshet_dynamics* dynamics, int64_t replica, freshet_frame* frame);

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

/* The numbers of all domains, one after another in a fixed order of the domains. This domain's start at `own`. */
typedef struct freshet_gathered {
  const double* values; /* the caller's, until its next gather */
  int64_t count, own;
} freshet_gathered;

/* Gathers each domain's `count` numbers, as MPI_Allgatherv does. All domains make the same calls in the same order,
 * with or without atoms. A non-zero answer ends the computation with FRESHET_INTERRUPTED. */
typedef int (*freshet_gather_numbers)(void* context, const double* values, int64_t count, freshet_gathered* all);

/* What a model needs that sums over the whole system, as for its electrostatics. */
typedef struct freshet_system {
  double cell[3][3];
  int32_t periodic[3];
  freshet_gather_numbers gather; /* NULL if there is no other domain */
  void* context;
} freshet_system;

/* For such a model, it comes before freshet_engine_set_domain, and again whenever the cell has changed. */
freshet_status freshet_engine_set_system(freshet_engine* engine, const freshet_system* system);
/* Holds until the next such call or freshet_engine_compute. Not for the reference back end. */
freshet_status freshet_engine_set_domain(freshet_engine* engine, const freshet_domain* domain);
/* `positions` is [points][3]. The engine builds and keeps its own neighbour list among the points.
 * Evaluating a domain with no points frees the arrays that grow with the atoms. */
freshet_status freshet_engine_compute_domain(freshet_engine* engine, const double* positions,
                                             freshet_domain_results* results);

/* ---- Hardware ---- */

/* The instruction sets that this CPU runs, best first; NULL past the last. FRESHET_ISA picks one for new engines. */
const char* freshet_instruction_set(int32_t index);
/* Sets `description` to that of a CUDA device, valid until this thread's next call, or to NULL past the last. */
freshet_status freshet_gpu(int32_t index, const char** description);
/* Sets `text` to the passes, steps and buffers with which a CPU or CUDA engine would run the model, valid until this
 * thread's next call. It is for people to read, and needs no GPU. */
freshet_status freshet_model_plan(const freshet_model* model, const freshet_options* options, const char** text);
/* Compiles a model's GPU kernels for an architecture such as 90, and gives the binary's size. Needs no GPU. */
freshet_status freshet_compile_kernels(const freshet_model* model, const freshet_options* options, int32_t architecture,
                                       size_t* size);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
