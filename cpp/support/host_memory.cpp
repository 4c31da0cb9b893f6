#include "support/host_memory.hpp"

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

// The names in which the two versions of control groups differ.
struct Controller {
  const char *folder, *limit, *usage;
};
constexpr Controller kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss "};
constexpr Controller kVersion2{"sys/fs/cgroup", "memory.max", "anon "};

// Batch systems and containers set their limit on the process's own group, or on one above it.
size_t room_in(const std::filesystem::path& root, const Controller& controller, std::filesystem::path group) {
  for (size_t least = SIZE_MAX;; group = group.parent_path()) {
    const std::filesystem::path folder = root / controller.folder / group;
    least = std::min(least, room(read_number(folder / controller.limit, "", SIZE_MAX),
                                 read_number(folder / "memory.stat", controller.usage, 0)));
    if (!group.has_relative_path()) return least;
  }
}

}  // namespace

size_t room_in_control_groups(const std::filesystem::path& root) {
  size_t least = SIZE_MAX;
  std::ifstream file(root / "proc/self/cgroup");
  // A line is NUMBER:CONTROLLERS:/GROUP, with no controllers in version 2.
  for (std::string number, controllers, group;
       std::getline(file, number, ':') && std::getline(file, controllers, ':') && std::getline(file, group);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",memory,") == std::string::npos) continue;
    const Controller& controller = controllers.empty() ? kVersion2 : kVersion1;
    least = std::min(least, room_in(root, controller, std::filesystem::path(group).relative_path()));
  }
  return least;
}

size_t free_host_memory() {
  // Without /proc, as on macOS, only the machine's whole memory is known.
  const size_t all_kib = size_t(sysconf(_SC_PHYS_PAGES)) * (size_t(sysconf(_SC_PAGESIZE)) / 1024);
  size_t free =
      1024 * (read_number("/proc/meminfo", "MemAvailable:", all_kib) + read_number("/proc/meminfo", "SwapFree:", 0));
  if (rlimit limit; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    free = std::min(free, room(limit.rlim_cur, 1024 * read_number("/proc/self/status", "VmSize:", 0)));
  }
  return std::min(free, room_in_control_groups("/"));
}

void require_host_memory(size_t bytes) {
  if (bytes > (size_t(64) << 20) && bytes > free_host_memory()) throw std::bad_alloc();
}

}  // namespace freshet
