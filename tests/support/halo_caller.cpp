// Two threads act as the ranks of a molecule, each with two of its atoms. Prints one line for each check.
#include <pthread.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>

#include "freshet_halo.h"

namespace {

const int32_t kNumbers[4] = {8, 1, 22, 8};
const double kPositions[4][3] = {{0, 0, 0}, {1, 0.2, 0}, {2.4, 1, 0.3}, {3.1, 0.1, 1.5}};

pthread_barrier_t barrier;
std::string messages[2];
double energies[2], forces[2][4][3];

freshet_engine* make_engine(const freshet_model* model) {
  freshet_options options{};
  options.float64 = options.threads = 1;
  freshet_engine* engine = nullptr;
  freshet_engine_create(model, &options, &engine);
  return engine;
}

int gather(void* rank, freshet_message own, freshet_message* all) {
  pthread_barrier_wait(&barrier);
  messages[*static_cast<int*>(rank)].assign(static_cast<const char*>(own.bytes), own.size);
  pthread_barrier_wait(&barrier);
  for (const std::string& message : messages) *all++ = {message.data(), message.size()};
  return 0;
}

// With a direct route, it must get no rows.
int exchange(void*, freshet_direction, void* rows, int32_t) { return rows != nullptr; }

void run_rank(const freshet_model* model, int rank) {
  freshet_engine* engine = make_engine(model);
  freshet_halo_options options{};
  options.rank = rank, options.ranks = 2, options.gather = gather, options.context = &rank;
  freshet_halo* halo = nullptr;
  freshet_halo_create(&options, &halo);

  // Its own atoms come first.
  int32_t numbers[4];
  double positions[4][3];
  for (int p = 0; p < 4; ++p) {
    numbers[p] = kNumbers[p ^ 2 * rank];
    for (int a = 0; a < 3; ++a) positions[p][a] = kPositions[p ^ 2 * rank][a];
  }
  const int32_t points[4] = {0, 1, 2, 3};
  const int64_t labels[4] = {};
  const freshet_neighbour other{1 - rank, 2, 2, points, points + 2};
  freshet_domain domain{2, 4, numbers, labels, points, 2, points, exchange, nullptr};
  freshet_domain_results results{};
  results.common.forces = forces[rank][0];
  const auto report = [&](const char* label, freshet_status status) {
    if (rank == 0) std::printf("%s: %s\n", label, status == FRESHET_OK ? "ok" : freshet_error());
  };

  report("connect", freshet_halo_connect(halo, &engine, 1, &other, 1));
  if (rank == 0) std::printf("route: %s\n", freshet_halo_inspect(halo).description);
  domain.export_count = 1;
  report("too few exports", freshet_engine_set_domain(engine, &domain));
  domain.export_count = 2;
  freshet_engine_set_domain(engine, &domain);
  report("compute", freshet_engine_compute_domain(engine, positions[0], &results));
  energies[rank] = results.common.energy;

  results.common.forces = nullptr;
  freshet_halo_connect(halo, &engine, 1, &other, 1);
  report("stale domain", freshet_engine_compute_domain(engine, positions[0], &results));
  freshet_engine_set_domain(engine, &domain);
  if (rank == 0) report("alone", freshet_engine_compute_domain(engine, positions[0], &results));
  freshet_halo_free(halo);
  freshet_engine_free(engine);
}

}  // namespace

int main(int, char** arguments) {
  std::ifstream file(arguments[1], std::ios::binary);
  const std::string content(std::istreambuf_iterator<char>(file), {});
  freshet_model* model = nullptr;
  if (freshet_model_load(content.data(), content.size(), &model) != FRESHET_OK) return 1;
  pthread_barrier_init(&barrier, nullptr, 2);
  std::thread second(run_rank, model, 1);
  run_rank(model, 0);
  second.join();

  freshet_structure structure{};
  structure.atoms = 4, structure.numbers = kNumbers, structure.positions = kPositions[0];
  double whole[4][3];
  freshet_results results{0, {}, nullptr, whole[0], nullptr};
  if (freshet_engine_compute(make_engine(model), &structure, &results, nullptr, nullptr) != FRESHET_OK) return 1;
  std::printf("differences: %g", energies[0] + energies[1] - results.energy);
  for (int p = 0; p < 4; ++p) {
    for (int a = 0; a < 3; ++a) std::printf(" %g", forces[0][p][a] + forces[1][p ^ 2][a] - whole[p][a]);
  }
  std::printf("\n");
}
