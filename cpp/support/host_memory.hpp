#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <new>
#include <vector>

namespace freshet {

// The least of what the machine, the control group and the process's limits leave.
size_t free_host_memory();
// The bytes that the memory limits of control groups leave, by the /proc and /sys below `root`.
size_t room_in_control_groups(const std::filesystem::path& root);

// Throws std::bad_alloc if the machine lacks this much free memory. Linux would grant it, and kill the process later.
void require_host_memory(size_t bytes);

template <class T>
struct CacheAligned {
  using value_type = T;
  CacheAligned() = default;
  template <class U>
  CacheAligned(const CacheAligned<U>&) {}
  T* allocate(size_t count) { return static_cast<T*>(::operator new(count * sizeof(T), std::align_val_t(64))); }
  void deallocate(T* pointer, size_t) { ::operator delete(pointer, std::align_val_t(64)); }
  bool operator==(const CacheAligned&) const { return true; }
  bool operator!=(const CacheAligned&) const { return false; }
};

template <class T>
using AlignedVector = std::vector<T, CacheAligned<T>>;

// Room to spare, so that a size that wanders causes few allocations.
inline size_t with_headroom(size_t size) { return size + std::min(size / 16, size_t(1) << 22); }

template <class... Arrays>
void free_arrays(Arrays&... arrays) {
  ((arrays = Arrays()), ...);
}

// Makes a work array hold at least `size` entries. Its content may be lost.
template <class Vector>
void grow(Vector& vector, size_t size) {
  if (vector.size() >= size) return;
  free_arrays(vector);
  require_host_memory(with_headroom(size) * sizeof(typename Vector::value_type));
  vector.resize(with_headroom(size));
}

template <class Vector>
size_t bytes_of(const Vector& vector) {
  return vector.capacity() * sizeof(typename Vector::value_type);
}

}  // namespace freshet
