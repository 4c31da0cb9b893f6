#pragma once

#include <dlfcn.h>

namespace freshet_lammps {

template <class Type>
Type* find(void* library, const char* name) {
  return reinterpret_cast<Type*>(dlsym(library, name));
}

// The library of the pair style that fits this LAMMPS, from the package or the cache. If there is none, one is compiled
// into the cache. Each rank acts alone. Throws a Refusal.
void* open_pair_style(void* lammps);

}  // namespace freshet_lammps
