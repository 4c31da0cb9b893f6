// Runs a grid, block after block. Each thread is a fibre, which runs until it has to wait for others.
#pragma once

#include <string>

#include "interface.hpp"

namespace emulator {

constexpr int kWarp = 32, kMostThreads = 1024;
constexpr unsigned kAllLanes = ~0u;
constexpr Size kMostStaticShared = 48 << 10;
// NaN as any real number, and -1 as an integer.
constexpr int kPoison = 0xFF;

struct Launch {
  const Kernel* kernel;
  Index blocks, threads;
  Size shared_bytes, most_shared_bytes;  // the dynamic part, and the limit of both parts together
};

// Returns what went wrong, or nothing.
std::string run_grid(const Launch& launch, void* const* arguments);

int thread_in_block();

// Waits for the lanes in `mask` that have not exited. Then `operation` runs once, with each one's operands.
using WarpOperation = void (*)(unsigned lanes, void* const* operands);
void meet_in_warp(const char* name, unsigned mask, WarpOperation operation, void* operands);

// For a thread that polls. It is a deadlock if the others then note no progress.
void let_others_run();
void note_progress();

// Tensor cores round their float32 sums towards zero.
inline Bits truncated(double sum) {
  return bit_cast<unsigned>(float(bit_cast<double>(bit_cast<Bits>(sum) >> 29 << 29)));
}

// In shared_memory.cpp.
void begin_shared_memory(const Launch& launch);
void end_shared_memory();

// In driver.cpp.
std::string describe_address(const void* address);

}  // namespace emulator
