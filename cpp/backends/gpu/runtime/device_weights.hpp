#pragma once

#include "backends/gpu/runtime/device.hpp"
#include "plan/weight_memory.hpp"

namespace freshet::cuda {

// Weights on the GPU. They are written on the stream that reads them, and the host keeps no copy.
class DeviceWeightMemory final : public WeightMemory {
 public:
  explicit DeviceWeightMemory(const Stream& stream) : stream_(stream) {}

  void* allocate(size_t bytes) override {
    void* block = nullptr;
    check(driver().allocate(&block, bytes), "allocating memory");
    return block;
  }

  void deallocate(void* block) noexcept override {
    stream_.drain();
    driver().free(block);
  }

  void write(void* to, const void* host, size_t bytes) override {
    stream_.upload(static_cast<char*>(to), static_cast<const char*>(host), bytes);
  }

  void copy(void* to, const void* from, size_t bytes) override {
    stream_.copy(static_cast<char*>(to), static_cast<const char*>(from), bytes);
  }

 private:
  const Stream& stream_;
};

}  // namespace freshet::cuda
