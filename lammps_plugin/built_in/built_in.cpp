// A pair style that is compiled into LAMMPS still uses the installed core, whose structs may differ after an upgrade.
#include <cstring>

#include "error.h"
#include "fingerprint.hpp"
#include "folders.hpp"
#include "pair_freshet.h"

namespace {

bool was_compiled_from(const std::string& package) {
  void* plugin = dlopen((package + "/freshetplugin.so").c_str(), RTLD_NOW);
  if (!plugin) return false;
  const auto installed = reinterpret_cast<const char* (*)()>(dlsym(plugin, "freshet_fingerprint"));
  const bool same = installed && std::strcmp(installed(), FRESHET_FINGERPRINT) == 0;
  dlclose(plugin);
  return same;
}

}  // namespace

LAMMPS_NS::PairFreshetBuiltIn::PairFreshetBuiltIn(LAMMPS* lammps) : PairFreshet(lammps) {
  const std::string package = freshet_lammps::library_folder(freshet_error);
  if (was_compiled_from(package)) return;
  error->all(FLERR, "Pair style freshet: This LAMMPS was compiled with another release of Freshet than the one in " +
                        package + ". Add Freshet to LAMMPS and build it again, or install that release.");
}
