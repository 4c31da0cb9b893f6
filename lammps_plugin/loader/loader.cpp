// The file that LAMMPS loads. It uses only LAMMPS's C interface, so it loads into any version, and then picks the pair
// style that was compiled for that version. One compiled for another would fail to link, or give wrong forces.
#include <cstdio>
#include <thread>

#include "fingerprint.hpp"
#include "pair_styles.hpp"
#include "refusal.hpp"

namespace freshet_lammps {
namespace {

// What LAMMPS reads to register a style. Its wheels lack the header that declares it.
struct Registration {
  const char *lammps_version, *kind, *name, *description, *author;
  void* create;  // takes LAMMPS, and for a compute also the count and the words of its command
  void* library;
};

[[noreturn]] void stop(void* lammps, const std::string& message) {
  constexpr int kAllRanksOfPartition = 2 | 4;
  if (auto* report = find<void(void*, int, const char*)>(RTLD_DEFAULT, "lammps_error")) {
    // That waits for all ranks and exits. But nodes may differ in their caches and compilers, so some may never come.
    std::thread([message] {
      std::this_thread::sleep_for(std::chrono::seconds(20));
      std::fprintf(stderr, "ERROR on some ranks: %s\n", message.c_str());
      std::_Exit(1);
    }).detach();
    report(lammps, kAllRanksOfPartition, message.c_str());
  }
  throw std::runtime_error(message);
}

void* pair_style_library(void* lammps) {
  try {
    static void* const library = open_pair_style(lammps);
    return library;
  } catch (const Refusal& refusal) {
    stop(lammps, refusal.what());
  }
}

void* create_pair_style(void* lammps) {
  return find<void*(void*)>(pair_style_library(lammps), "freshet_create_pair_style")(lammps);
}

void* create_deviation(void* lammps, int count, char** words) {
  return find<void*(void*, int, char**)>(pair_style_library(lammps), "freshet_create_deviation")(lammps, count, words);
}

}  // namespace
}  // namespace freshet_lammps

#pragma GCC visibility push(default)

// Only `pair_style freshet` reports an incompatible LAMMPS, since this file is also loaded for decks that don't use it.
extern "C" void lammpsplugin_init(void* lammps, void* library, void* register_style) {
  using namespace freshet_lammps;
  const char* author = "the Freshet developers";
  for (Registration style : {Registration{nullptr, "pair", "freshet", "pair style freshet", author,
                                          reinterpret_cast<void*>(create_pair_style), library},
                             Registration{nullptr, "compute", "freshet/deviation", "compute freshet/deviation", author,
                                          reinterpret_cast<void*>(create_deviation), library}}) {
    reinterpret_cast<void (*)(Registration*, void*)>(register_style)(&style, lammps);
  }
}

// A hash of the pair style's source and the core's header. It tells what another release of Freshet has compiled.
extern "C" const char* freshet_fingerprint() { return FRESHET_FINGERPRINT; }

#pragma GCC visibility pop
