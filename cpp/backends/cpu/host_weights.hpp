#pragma once

#include <cstring>

#include "plan/weight_memory.hpp"
#include "support/host_memory.hpp"

namespace freshet::cpu {

class HostWeightMemory final : public WeightMemory {
 public:
  void* allocate(size_t bytes) override {
    require_host_memory(bytes);
    return CacheAligned<char>().allocate(bytes);
  }
  void deallocate(void* block) noexcept override { CacheAligned<char>().deallocate(static_cast<char*>(block), 0); }
  void write(void* to, const void* host, size_t bytes) override { std::memcpy(to, host, bytes); }
  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
};

}  // namespace freshet::cpu
