// What the emulator's files share of streams and memory.
#pragma once

#include <cstdlib>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "interface.hpp"

namespace emulator {

using Work = std::vector<std::function<void()>>;

struct Stream {
  std::deque<std::function<void()>> queued;
  Work recorded;
  long done = 0;  // pieces of work
  bool recording = false, pageable_upload_is_queued = false;

  long end() const { return done + long(queued.size()); }
};

int enqueue(Stream* stream, std::function<void()> work);
// Runs the stream's work until `end` pieces are done. False if one has called stall() first.
bool advance(Stream* stream, long end);
// From a piece of work that waits for another process, and is to be run again.
void stall();
int take_fault();

int error(int code, const std::string& message);
void require(bool condition, const char* problem);
void require_on_device(const Stream* stream, const void* pointer, Size bytes);

// The size of the allocation that starts there.
Size size_of_block(const void* pointer);
// For another process's memory. No bytes remove it.
void set_block(const void* pointer, Size bytes);
// Before an allocation is freed.
void end_export(const void* pointer);

// Whether a test asks for this failure of the links between GPUs. See README.md.
inline bool has_fault(const std::string& name) {
  const char* fault = std::getenv("FRESHET_EMULATED_FAULT");
  return fault && name == fault;
}

}  // namespace emulator
