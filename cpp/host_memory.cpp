#include "host_memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace freshet {
namespace {

// What follows `key` on the first line that starts with it.
std::optional<std::string> read_entry(const std::filesystem::path& path, const std::string& key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.rfind(key, 0) == 0) return line.substr(key.size());
  }
  return std::nullopt;
}

size_t read_number(const std::filesystem::path& path, const std::string& key, size_t otherwise) {
  const std::string entry = read_entry(path, key).value_or("");
  char* end = nullptr;
  const size_t number = std::strtoull(entry.c_str(), &end, 10);
  return end == entry.c_str() ? otherwise : number;
}

size_t room(size_t limit, size_t used) { return limit - std::min(limit, used); }

}  // namespace

size_t free_host_memory() {
  // Without /proc, as on macOS, only the machine's whole memory is known.
  const size_t all_kib = size_t(sysconf(_SC_PHYS_PAGES)) * (size_t(sysconf(_SC_PAGESIZE)) / 1024);
  size_t free =
      1024 * (read_number("/proc/meminfo", "MemAvailable:", all_kib) + read_number("/proc/meminfo", "SwapFree:", 0));
  if (rlimit limit; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    free = std::min(free, room(limit.rlim_cur, 1024 * read_number("/proc/self/status", "VmSize:", 0)));
  }
  // Batch systems and containers set their limit on this control group, or on one above it.
  for (std::filesystem::path group = read_entry("/proc/self/cgroup", "0::/").value_or("");;
       group = group.parent_path()) {
    const std::filesystem::path folder = "/sys/fs/cgroup" / group;
    free = std::min(
        free, room(read_number(folder / "memory.max", "", SIZE_MAX), read_number(folder / "memory.stat", "anon ", 0)));
    if (!group.has_relative_path()) return free;
  }
}

void require_host_memory(size_t bytes) {
  if (bytes > (size_t(64) << 20) && bytes > free_host_memory()) throw std::bad_alloc();
}

}  // namespace freshet
