/* Computes the structure on standard input through the C API, and prints the energy, the virial and each atom's energy
 * and force. Arguments: the model file, and 1 for float64. The exit status is the API's. */
#include <stdio.h>
#include <stdlib.h>

#include "freshet.h"

enum { kMostAtoms = 64, kMostBytes = 1 << 24 };

static void require(freshet_status status) {
  if (status == FRESHET_OK) return;
  fputs(freshet_error(), stderr);
  exit((int)status);
}

static double read_number(void) {
  double number;
  if (scanf("%lf", &number) != 1) abort();
  return number;
}

int main(int count, char** arguments) {
  static char content[kMostBytes];
  static int32_t numbers[kMostAtoms];
  static double positions[3 * kMostAtoms], energies[kMostAtoms], forces[3 * kMostAtoms];
  freshet_structure structure = {.atoms = (int64_t)read_number(), .numbers = numbers, .positions = positions};
  FILE* file = count == 3 ? fopen(arguments[1], "rb") : NULL;
  if (!file || structure.atoms > kMostAtoms) abort();
  for (int k = 0; k < 3; ++k) structure.periodic[k] = (int32_t)read_number();
  for (int k = 0; k < 9; ++k) structure.cell[k / 3][k % 3] = read_number();
  for (int i = 0; i < structure.atoms; ++i) numbers[i] = (int32_t)read_number();
  for (int i = 0; i < 3 * structure.atoms; ++i) positions[i] = read_number();

  freshet_model* model;
  require(freshet_model_load(content, fread(content, 1, kMostBytes, file), &model));
  const freshet_options options = {.float64 = atoi(arguments[2]), .threads = 1};
  freshet_engine* engine;
  require(freshet_engine_create(model, &options, &engine));
  freshet_results results = {.energies = energies, .forces = forces};
  require(freshet_engine_compute(engine, &structure, &results, NULL, NULL));

  printf("%.17g\n", results.energy);
  for (int k = 0; k < 6; ++k) printf("%.17g\n", results.virial[k]);
  for (int i = 0; i < structure.atoms; ++i) {
    printf("%.17g %.17g %.17g %.17g\n", energies[i], forces[3 * i], forces[3 * i + 1], forces[3 * i + 2]);
  }
  freshet_engine_free(engine);
  freshet_model_free(model);
}
