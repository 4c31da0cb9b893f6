// A block's shared memory, its 32-bit addresses, and asynchronous copies into it.
#include <algorithm>
#include <cstring>
#include <vector>

#include "threads.hpp"

namespace emulator {

constexpr Size kWatchedBytes = 1024;  // after the dynamic part
alignas(1024) char dynamic_shared[256 << 10];

namespace {

// As on a GPU, addresses start after the system's own kilobyte.
constexpr Size kFirstAddress = 1024;

struct Region {
  char* start;
  Size bytes, address;
};

struct Copy {
  void* to;
  char content[16];
  int bytes, group;
};

struct Copies {
  std::vector<Copy> pending;
  int groups = 0;
};

std::vector<Region> regions;  // the dynamic part, and then each variable that the block has reached
Size static_bytes, most_bytes;
Copies copies[kMostThreads];

}  // namespace

void begin_shared_memory(const Launch& launch) {
  regions.assign(1, {dynamic_shared, launch.shared_bytes, kFirstAddress});
  static_bytes = 0, most_bytes = launch.most_shared_bytes;
  std::memset(dynamic_shared, kPoison, launch.shared_bytes + kWatchedBytes);
  for (unsigned t = 0; t < launch.threads.x * launch.threads.y * launch.threads.z; ++t) {
    copies[t].pending.clear();
    copies[t].groups = 0;
  }
}

void end_shared_memory() {
  const char* end = dynamic_shared + regions[0].bytes;
  if (end[0] != char(kPoison) || std::memcmp(end, end + 1, kWatchedBytes - 1) != 0)
    fault("the block wrote past its %lu bytes of dynamic shared memory", regions[0].bytes);
}

bool declare_shared(const volatile void* variable, Size bytes, Size alignment) {
  char* start = static_cast<char*>(const_cast<void*>(variable));
  for (const Region& region : regions) {
    if (region.start == start) return true;
  }
  static_bytes += bytes;
  if (static_bytes > kMostStaticShared) fault("%lu bytes of static shared memory exceed 48 KB", static_bytes);
  if (static_bytes + regions[0].bytes > most_bytes) {
    fault("%lu static and %lu dynamic bytes of shared memory exceed the kernel's limit of %lu", static_bytes,
          regions[0].bytes, most_bytes);
  }
  alignment = std::max<Size>(alignment, 16);
  const Size end = regions.back().address + regions.back().bytes;
  regions.push_back({start, bytes, (end / alignment + 1) * alignment});
  std::memset(start, kPoison, bytes);
  return true;
}

Size to_shared(const volatile void* pointer) {
  const auto offset = [&](const Region& region) { return Size(pointer) - Size(region.start); };
  // One variable may start where another ends.
  for (const Size past_end : {0, 1}) {
    for (const Region& region : regions) {
      if (offset(region) < region.bytes + past_end) return region.address + offset(region);
    }
  }
  fault("a pointer outside shared memory is converted to a shared address");
}

void* shared_pointer(Bits address, Size bytes) {
  address = unsigned(address);
  if (bytes > 0 && address % bytes) fault("misaligned shared address %llu for %lu bytes", address, bytes);
  for (const Region& region : regions) {
    if (address >= region.address && address + bytes <= region.address + region.bytes)
      return region.start + (address - region.address);
  }
  fault("shared address %llu is out of bounds", address);
}

void* global_pointer(Bits address, Size bytes) {
  if (address % bytes) fault("misaligned address %#llx for %lu bytes", address, bytes);
  return reinterpret_cast<void*>(address);
}

// The target is poison until the wait, so that it is of no use to read it early, for its old content or its new.
void copy_async(Bits to, Bits from, int bytes, int given) {
  if (given < 0 || given > bytes) fault("cp.async reads %d of %d bytes", given, bytes);
  Copies& own = copies[thread_in_block()];
  Copy copy{shared_pointer(to, bytes), {}, bytes, own.groups};
  if (given > 0) std::memcpy(copy.content, global_pointer(from, bytes), given);
  std::memset(copy.to, kPoison, bytes);
  own.pending.push_back(copy);
}

void commit_copies() { ++copies[thread_in_block()].groups; }

void wait_for_copies(int groups_left) {
  Copies& own = copies[thread_in_block()];
  auto copy = own.pending.begin();
  for (; copy != own.pending.end() && copy->group < own.groups - groups_left; ++copy)
    std::memcpy(copy->to, copy->content, copy->bytes);
  own.pending.erase(own.pending.begin(), copy);
}

}  // namespace emulator
