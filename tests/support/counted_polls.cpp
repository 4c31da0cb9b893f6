// Fitting a table polls the interrupt, so the polls of a call count its fits. Prints the polls for a new composition,
// for that one after another, and for the same atoms twice. Then it interrupts fits at many points, and prints how
// often it did, and how many later results were not the very bits of an undisturbed engine's.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "freshet.h"

static void require(freshet_status status) {
  if (status == FRESHET_OK) return;
  std::fputs(freshet_error(), stderr);
  std::exit(1);
}

struct Call {
  long polls = 0, last_poll;
  std::vector<double> forces = std::vector<double>(24);
  bool interrupted;

  Call(freshet_engine* engine, const std::vector<int32_t>& elements, long stop_at = 0) : last_poll(stop_at) {
    int32_t numbers[8];
    double positions[24];
    for (int i = 0; i < 8; ++i) numbers[i] = elements[i % elements.size()];
    for (int i = 0; i < 24; ++i) positions[i] = 2.1 * (i / 3 >> i % 3 & 1) + 0.2 * std::sin(i * i);
    const freshet_structure structure{8, numbers, positions, {{4.2, 0, 0}, {0, 4.2, 0}, {0, 0, 4.2}}, {1, 1, 1}};
    freshet_results results{0, {}, nullptr, forces.data(), nullptr};
    const auto poll = [](void* context) {
      Call& call = *static_cast<Call*>(context);
      return int(++call.polls == call.last_poll);
    };
    const freshet_status status = freshet_engine_compute(engine, &structure, &results, poll, this);
    interrupted = status == FRESHET_INTERRUPTED;
    if (!interrupted) require(status);
  }
};

// Arguments: the model file, the back end's number, and an NVRTC library if there is one.
int main(int, char** arguments) {
  std::ifstream file(arguments[1], std::ios::binary);
  const std::string content(std::istreambuf_iterator<char>(file), {});
  freshet_model* model;
  require(freshet_model_load(content.data(), content.size(), &model));
  const std::string kernel_cache = std::string(arguments[1]) + ".kernels";
  const auto create = [&](int threads) {
    freshet_options options{};
    options.backend = freshet_backend(std::atoi(arguments[2]));
    options.threads = threads;
    options.deterministic = 1;
    options.nvrtc = arguments + 3;
    options.kernel_cache = kernel_cache.c_str();
    freshet_engine* engine;
    require(freshet_engine_create(model, &options, &engine));
    return engine;
  };
  const std::vector<int32_t> earlier{9, 4}, later{4, 17, 2};

  freshet_engine* engine = create(1);
  const Call of_earlier(engine, earlier), first(engine, later), between(engine, {23, 11, 5, 6});
  const Call again(engine, later), same_atoms(engine, later);
  freshet_engine_free(engine);

  int interrupts = 0, wrong_results = 0;
  for (long stop_at = 1; stop_at < first.polls; stop_at += 1 + stop_at / 4) {
    engine = create(1 + stop_at % 2);
    Call(engine, earlier, 0);
    interrupts += Call(engine, later, stop_at).interrupted;
    // Other elements take the slots that the interrupted call was filling.
    wrong_results += Call(engine, {23, 11, 5, 6}).forces != between.forces;
    wrong_results += Call(engine, earlier).forces != of_earlier.forces;
    wrong_results += Call(engine, later).forces != first.forces;
    freshet_engine_free(engine);
  }
  freshet_model_free(model);
  std::printf("%ld %ld %ld %d %d\n", first.polls, again.polls, same_atoms.polls, interrupts, wrong_results);
}
