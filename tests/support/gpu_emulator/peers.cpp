// Events, and memory that processes share through CUDA IPC.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "streams.hpp"

namespace emulator {
namespace {

constexpr int kInvalidValue = 1, kNoPeerAccess = 217, kNotReady = 600;
constexpr Size kPage = 4096;

struct Event {
  Stream* stream = nullptr;
  long end = 0;
};

struct IpcHandle {
  long process, file, bytes, unused[5];
};

// The file behind each block that this process has exported or opened. An opened one has a shared lock.
auto& files = *new std::map<const void*, int>;

}  // namespace

void end_export(const void* pointer) {
  const auto entry = files.extract(pointer);
  if (!entry) return;
  require(flock(entry.mapped(), LOCK_EX | LOCK_NB) == 0, "Memory is freed while another process has it open.");
  close(entry.mapped());
}

extern "C" {

int cuCtxGetStreamPriorityRange(int* lowest, int* highest) { return *lowest = 0, *highest = -5, 0; }
int cuStreamCreateWithPriority(Stream** stream, unsigned, int) { return *stream = new Stream, 0; }
int cuStreamQuery(Stream* stream) { return advance(stream, stream->end()) ? take_fault() : kNotReady; }

int cuEventCreate(Event** event, unsigned) { return *event = new Event, 0; }
int cuEventDestroy_v2(Event* event) { return delete event, 0; }
int cuEventRecord(Event* event, Stream* stream) { return *event = {stream, stream->end()}, 0; }

int cuStreamWaitEvent(Stream* stream, const Event* event, unsigned) {
  if (!event->stream || event->stream == stream) return 0;
  return enqueue(stream, [awaited = *event] {
    if (!advance(awaited.stream, awaited.end)) stall();
  });
}

int cuIpcGetMemHandle(IpcHandle* handle, void* pointer) {
  const Size bytes = size_of_block(pointer);
  require(bytes % kPage == 0, "Only whole pages can be exported.");
  const int file = files[pointer] = memfd_create("emulated-gpu", MFD_CLOEXEC);
  require(write(file, pointer, bytes) == long(bytes), "There is no memory to export.");
  mmap(pointer, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
  *handle = {getpid(), file, long(bytes), {}};
  return 0;
}

int cuIpcOpenMemHandle_v2(void** pointer, IpcHandle handle, unsigned) {
  if (has_fault("ipc-refused")) return error(kNoPeerAccess, "peer access is not supported between these two devices");
  if (handle.process == getpid()) return error(kInvalidValue, "a process can't open its own handle");
  const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0 || flock(file, LOCK_SH) != 0) return error(kInvalidValue, "can't open " + path);
  const int sharing = has_fault("ipc-loses-data") ? MAP_PRIVATE : MAP_SHARED;
  files[*pointer = mmap(nullptr, handle.bytes, PROT_READ | PROT_WRITE, sharing, file, 0)] = file;
  set_block(*pointer, handle.bytes);
  return 0;
}

int cuIpcCloseMemHandle(void* pointer) {
  munmap(pointer, size_of_block(pointer));
  set_block(pointer, 0);
  return close(files.extract(pointer).mapped());
}
}

}  // namespace emulator
