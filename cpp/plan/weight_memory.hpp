#pragma once

#include <cstddef>
#include <memory>

namespace freshet {

// Where a back end keeps its weights: on the host, or on a GPU. Calls take effect in the order in which they are made.
class WeightMemory {
 public:
  // Aligned for any load. Throws std::bad_alloc.
  virtual void* allocate(size_t bytes) = 0;
  virtual void deallocate(void* block) noexcept = 0;
  // `host` is free for other use once this returns.
  virtual void write(void* to, const void* host, size_t bytes) = 0;
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

 protected:
  ~WeightMemory() = default;
};

// Entries are undefined until they are written, and only kernels may read them. An empty array's data() is null.
template <class Entry>
class WeightArray {
 public:
  WeightArray() = default;
  WeightArray(WeightMemory& memory, size_t size)
      : block_(size > 0 ? memory.allocate(size * sizeof(Entry)) : nullptr, Release{&memory}), size_(size) {}

  Entry* data() const { return static_cast<Entry*>(block_.get()); }
  size_t size() const { return size_; }
  size_t bytes() const { return size_ * sizeof(Entry); }

  void write(size_t place, const Entry* host, size_t count) {
    if (count > 0) block_.get_deleter().memory->write(data() + place, host, count * sizeof(Entry));
  }

  void copy(size_t place, const WeightArray& other, size_t other_place, size_t count) {
    if (count > 0) block_.get_deleter().memory->copy(data() + place, other.data() + other_place, count * sizeof(Entry));
  }

 private:
  struct Release {
    WeightMemory* memory;
    void operator()(void* block) const { memory->deallocate(block); }
  };

  std::unique_ptr<void, Release> block_;
  size_t size_ = 0;
};

// What the atoms at hand need of a back end's weights, and what it holds beyond that and could give up.
struct WeightBytes {
  size_t needed = 0, spare = 0;

  size_t total() const { return needed + spare; }
};

}  // namespace freshet
