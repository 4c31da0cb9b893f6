// Temporary: FRESHET_MAP_TUNING="name=number,..." overrides a choice, so that variants can be timed.
#pragma once

#include <cstdlib>
#include <cstring>

namespace freshet {

inline int tuning(const char* name, int otherwise) {
  const char* all = std::getenv("FRESHET_MAP_TUNING");
  const char* found = all ? std::strstr(all, name) : nullptr;
  return found ? std::atoi(found + std::strlen(name) + 1) : otherwise;
}

}  // namespace freshet
