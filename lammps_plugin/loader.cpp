// The file that LAMMPS loads. It uses only LAMMPS's C interface, so it loads into any version, and then picks the pair
// style that was compiled for that version. One compiled for another would fail to link, or give wrong forces.
#include <stdexcept>

#include "folders.hpp"

namespace freshet_lammps {
namespace {

// What LAMMPS reads to register a style. Its wheels lack the header that declares it.
struct Registration {
  const char *lammps_version, *kind, *name, *description, *author;
  void* create;  // takes LAMMPS, and for a compute also the count and the words of its command
  void* library;
};

template <class Type>
Type* find(void* library, const char* name) {
  return reinterpret_cast<Type*>(dlsym(library, name));
}

[[noreturn]] void stop(void* lammps, const std::string& message) {
  constexpr int kAllRanksOfPartition = 2 | 4;
  if (auto* report = find<void(void*, int, const char*)>(RTLD_DEFAULT, "lammps_error")) {
    report(lammps, kAllRanksOfPartition, message.c_str());
  }
  throw std::runtime_error(message);
}

std::string pair_style_name(int version) { return "pair_freshet-" + std::to_string(version); }

// The fingerprint keeps a pair style that was compiled from another release of Freshet from being used.
std::string built_pair_style(int version) {
  return cache_folder("lammps") + "/" + pair_style_name(version) + "-" FRESHET_FINGERPRINT ".so";
}

void* open_pair_style(void* lammps) {
  static const std::string package = library_folder(open_pair_style);
  auto* version_of = find<int(void*)>(RTLD_DEFAULT, "lammps_version");
  if (!version_of) {
    stop(lammps, "Freshet can't tell this LAMMPS's version. Build LAMMPS with -DBUILD_SHARED_LIBS=on.");
  }
  // Loaded first, so that a pair style finds it wherever that is kept.
  if (!dlopen((package + "/" FRESHET_CORE).c_str(), RTLD_NOW)) {
    stop(lammps, std::string("Freshet's core can't be loaded: ") + dlerror() + ". Install Freshet again.");
  }

  const int version = version_of(lammps);
  std::string misfits;
  for (const std::string& path : {built_pair_style(version), package + "/" + pair_style_name(version) + ".so"}) {
    if (access(path.c_str(), F_OK) != 0) continue;
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library) {
      misfits += std::string(" ") + dlerror() + ".";
    } else if (const char* misfit = find<const char*(void*)>(library, "freshet_misfit")(lammps)) {
      misfits += " " + path + " " + misfit + ".";
    } else {
      return library;
    }
  }
  stop(lammps, "Freshet has no pair style compiled for this LAMMPS, version " + std::to_string(version) + ", in " +
                   package + " or " + cache_folder("lammps") + "." + misfits +
                   " Run `freshet lammps-plugin --build LAMMPS_SOURCE` with the folder of this LAMMPS's source or "
                   "installation, then start again.");
}

void* create_pair_style(void* lammps) {
  return find<void*(void*)>(open_pair_style(lammps), "freshet_create_pair_style")(lammps);
}

void* create_deviation(void* lammps, int count, char** words) {
  return find<void*(void*, int, char**)>(open_pair_style(lammps), "freshet_create_deviation")(lammps, count, words);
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

// Where `freshet lammps-plugin --build` must put its result. Valid until the next call.
extern "C" const char* freshet_built_pair_style(int version) {
  static std::string path;
  path = freshet_lammps::built_pair_style(version);
  return path.c_str();
}

#pragma GCC visibility pop
