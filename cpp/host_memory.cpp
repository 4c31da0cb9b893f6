#include "host_memory.hpp"

#include <fstream>
#include <string>

namespace freshet {

void require_host_memory(size_t bytes) {
  if (bytes < (size_t(64) << 20)) return;
  std::ifstream status("/proc/meminfo");
  size_t available = 0;
  for (std::string line; std::getline(status, line);) {
    if (line.rfind("MemAvailable:", 0) == 0 || line.rfind("SwapFree:", 0) == 0) {
      available += 1024 * std::stoull(line.substr(line.find(':') + 1));
    }
  }
  if (available > 0 && bytes > available) throw std::bad_alloc();
}

}  // namespace freshet
