// Runs steps through the C API, and prints the heap allocations and list builds of those after the first few.
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <new>
#include <string>
#include <vector>

#include "freshet.h"

static std::atomic<long> allocations{0};

void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}

void* operator new(size_t size, std::align_val_t alignment) {
  ++allocations;
  return std::aligned_alloc(size_t(alignment), (size / size_t(alignment) + 1) * size_t(alignment));
}

static void require(freshet_status status) {
  if (status == FRESHET_OK) return;
  std::fputs(freshet_error(), stderr);
  std::exit(1);
}

// Arguments: the model file, the back end's number, and an NVRTC library if there is one.
int main(int, char** arguments) {
  std::ifstream file(arguments[1], std::ios::binary);
  const std::string content(std::istreambuf_iterator<char>(file), {});
  freshet_model* model;
  require(freshet_model_load(content.data(), content.size(), &model));
  freshet_options options{};
  options.backend = freshet_backend(std::atoi(arguments[2]));
  options.threads = 2;
  options.nvrtc = arguments + 3;
  freshet_engine* engine;
  require(freshet_engine_create(model, &options, &engine));
  freshet_model_free(model);

  constexpr int kAtoms = 216;
  std::vector<int32_t> numbers(kAtoms, 8);
  std::vector<double> positions(3 * kAtoms), forces(3 * kAtoms);
  const freshet_structure structure{
      kAtoms, numbers.data(), positions.data(), {{13, 0, 0}, {0, 13, 0}, {0, 0, 13}}, {1, 1, 1}};
  freshet_results results{0, {}, nullptr, forces.data(), nullptr};
  long allocations_before = 0;
  freshet_engine_state before{};
  for (int step = 0; step < 60; ++step) {
    if (step == 10) allocations_before = allocations, before = freshet_engine_inspect(engine);
    for (int i = 0; i < 3 * kAtoms; ++i) {
      const int site[3] = {i / 3 % 6, i / 18 % 6, i / 108};
      positions[i] = site[i % 3] * 13.0 / 6 + 0.3 * std::sin(0.2 * step + i * i);
    }
    require(freshet_engine_compute(engine, &structure, &results, nullptr, nullptr));
  }
  const freshet_engine_state after = freshet_engine_inspect(engine);
  std::printf("%ld %ld %ld\n", allocations - allocations_before, long(after.memory - before.memory),
              long(after.list_builds - before.list_builds));
  freshet_engine_free(engine);
}
