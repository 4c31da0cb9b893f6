// Finds Freshet's files without Python.
#pragma once

#include <dlfcn.h>
#include <pwd.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace freshet_lammps {

// Empty if it is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

inline std::string expand_home(const std::string& path) {
  if (path != "~" && path.rfind("~/", 0) != 0) return path;
  if (const char* home = std::getenv("HOME")) return home + path.substr(1);
  const passwd* user = getpwuid(getuid());
  return user ? user->pw_dir + path.substr(1) : path;
}

// The same folder as in freshet/cache.py.
inline std::string cache_folder(const std::string& kind) {
#ifdef __APPLE__
  std::string root = "~/Library/Caches/freshet";
#else
  std::string root = "~/.cache/freshet";
#endif
  if (const std::string shared = environment("XDG_CACHE_HOME"); !shared.empty()) root = shared + "/freshet";
  if (const std::string chosen = environment("FRESHET_CACHE"); !chosen.empty()) root = chosen;
  return expand_home(root) + "/" + kind;
}

// The folder of the loaded library that holds `function`, with links resolved.
template <class Function>
std::string library_folder(Function* function) {
  Dl_info library;
  char* resolved = dladdr(reinterpret_cast<void*>(function), &library) ? realpath(library.dli_fname, nullptr) : nullptr;
  if (!resolved) return ".";
  const std::string path = resolved;
  std::free(resolved);
  return path.substr(0, path.rfind('/'));
}

}  // namespace freshet_lammps
