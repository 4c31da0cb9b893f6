// Loads each .freshet file on standard input, where its size precedes it, and prints what became of it.
// With WHOLE_CORE, which takes minutes to compile, it also plans the model and writes its GPU source.
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string>

#include "model/model.hpp"
#include "support/error.hpp"

#ifdef WHOLE_CORE
#include "backends/gpu/codegen/emitter.hpp"
#include "plan/schedule.hpp"

static void plan(const freshet::Model& model, unsigned choice) {
  freshet_options options{};
  options.float64 = choice & 1;
  const freshet::cuda::Variant variant(options);
  const freshet::Program program = freshet::lower(model, freshet::cuda::machine(variant));
  freshet::make_schedule(program, {bool(choice & 2), bool(choice & 4)}, 16);
  // Mutants carry this word wherever a file can hold text.
  if (freshet::cuda::emit(program, variant).find("SMUGGLED") == std::string::npos) return;
  std::cerr << "The file's text has reached the generated source.\n";
  std::abort();
}
#else
static void plan(const freshet::Model&, unsigned) {}
#endif

int main() {
  for (uint64_t size, count = 0; std::cin.read(reinterpret_cast<char*>(&size), sizeof size); ++count) {
    // Unlike a string, this has no spare byte at its end for a stray read.
    std::vector<char> content(size);
    std::cin.read(content.data(), std::streamsize(size));
    try {
      plan(freshet::load_model({content.data(), content.size()}), unsigned(count));
      std::cout << "accepted" << std::endl;
    } catch (const freshet::Error& error) {
      std::cout << (error.status == FRESHET_BAD_MODEL ? "refused" : "misreported") << std::endl;
    }
  }
}
