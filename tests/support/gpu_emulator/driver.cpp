// Stands in for NVIDIA's driver. Queued work runs as late as CUDA's manual allows, which is at the stream's next wait.
// A transfer that is unsafe under that rule ends the process. A kernel's fault is the wait's error.
// The default stream is for callers with arrays of their own, as torch is: it runs at once, on any memory.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "streams.hpp"
#include "threads.hpp"

// Tests read and set these through ctypes.
extern "C" {
long uploaded_bytes = 0, replays = 0, launches = 0, free_bytes = 1L << 33;
int integrated = 0, runs_kernels = 1;
}

namespace emulator {
namespace {

constexpr int kInvalidValue = 1, kOutOfMemory = 2, kNoDevice = 100, kInvalidImage = 200, kNotFound = 500,
              kLaunchFailed = 719;
constexpr Size kPage = 4096, kGuardBytes = 1 << 20;
// Less than a GPU's 256, so that an array ends close to its guard pages.
constexpr Size kAlignment = 32;
// Few, so that grids that are sized to fill the GPU stay small.
constexpr int kMultiprocessors = 4;

struct Block {
  Size bytes;
  bool pinned;
};

struct Graph {
  Work work;
  long frees;
};

struct Function {
  Kernel kernel;
  long opted_bytes = -1;
};
using Module = std::map<std::string, Function>;

struct LaunchSettings {
  Index blocks, threads;
  unsigned shared_bytes;
  Stream* stream;
};

// Never destroyed, since Freshet may free memory as the process ends.
auto& mutex = *new std::recursive_mutex;
auto& blocks = *new std::map<const char*, Block>;
auto& kernel_fault = *new std::string;
Module* loading = nullptr;
long frees = 0;
bool stalled = false;
thread_local char last_error[1200];

using Lock = std::lock_guard<std::recursive_mutex>;

int architecture() {
  const char* chosen = std::getenv("FRESHET_EMULATED_SM");
  return chosen ? std::atoi(chosen) : 90;
}

int most_shared_bytes() {
  const std::map<int, int> kilobytes{{70, 96}, {75, 64}, {80, 163}, {90, 227}, {100, 227}};
  return (kilobytes.count(architecture()) ? kilobytes.at(architecture()) : 99) << 10;
}

bool lies_in_block(const void* pointer, Size bytes, bool pinned) {
  const char* first = static_cast<const char*>(pointer);
  auto block = blocks.upper_bound(first);
  if (block == blocks.begin()) return false;
  --block;
  return block->second.pinned == pinned && first + bytes <= block->first + block->second.bytes;
}

Size round_up(Size bytes, Size unit) { return (bytes + unit - 1) / unit * unit; }

int allocate(void** pointer, Size bytes, bool pinned) {
  const Lock lock(mutex);
  require(bytes > 0, "An allocation is empty.");
  if (bytes > Size(1) << 33) return kOutOfMemory;
  const Size pages = round_up(bytes, kPage);
  void* range = mmap(nullptr, pages + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) return kOutOfMemory;
  char* start = static_cast<char*>(range) + kGuardBytes;
  if (mprotect(start, pages, PROT_READ | PROT_WRITE) != 0) return kOutOfMemory;
  if (runs_kernels) std::memset(start, kPoison, pages);
  blocks[static_cast<char*>(*pointer = start + pages - round_up(bytes, kAlignment))] = {bytes, pinned};
  return 0;
}

// The addresses stay reserved, so that any later use of them faults.
int release(void* pointer) {
  const Lock lock(mutex);
  const auto block = blocks.find(static_cast<char*>(pointer));
  require(block != blocks.end(), "What is freed was not allocated.");
  end_export(pointer);
  mmap(reinterpret_cast<void*>(Size(pointer) / kPage * kPage), round_up(block->second.bytes, kPage), PROT_NONE,
       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  blocks.erase(block);
  ++frees;
  return 0;
}

const char* broken_limit(const Function& function, const LaunchSettings& settings) {
  const Index &grid = settings.blocks, &block = settings.threads;
  const Size threads = Size(block.x) * block.y * block.z;
  if (!grid.x || !grid.y || !grid.z || !threads) return "an empty grid or block";
  if (grid.x >> 31 || grid.y > 65535 || grid.z > 65535) return "too large a grid";
  if (threads > kMostThreads || block.z > 64) return "too large a block";
  if (threads > Size(function.kernel.most_threads)) return "more threads than its __launch_bounds__";
  if (settings.shared_bytes > (function.opted_bytes < 0 ? kMostStaticShared : function.opted_bytes))
    return "more dynamic shared memory than it has opted for";
  const char* most = std::getenv("FRESHET_EMULATED_THREADS");
  if (runs_kernels && most && threads * grid.x * grid.y * grid.z > std::strtoul(most, nullptr, 10))
    return "more threads than FRESHET_EMULATED_THREADS";
  return nullptr;
}

template <class T>
int give(T* place, T value) {
  *place = value;
  return 0;
}

}  // namespace

int error(int code, const std::string& message) {
  std::snprintf(last_error, sizeof last_error, "GPU emulator: %s", message.c_str());
  return code;
}

void require(bool condition, const char* problem) {
  if (condition) return;
  std::fprintf(stderr, "GPU emulator: %s\n", problem);
  std::abort();
}

void require_on_device(const Stream* stream, const void* pointer, Size bytes) {
  require(!stream || bytes == 0 || lies_in_block(pointer, bytes, false),
          "Work reaches outside the device's allocations.");
}

int take_fault() { return kernel_fault.empty() ? 0 : error(kLaunchFailed, std::exchange(kernel_fault, "")); }

int enqueue(Stream* stream, std::function<void()> work) {
  const Lock lock(mutex);
  if (!stream) return work(), take_fault();
  // Pageable memory can be freed unseen, so only a wait may follow an upload from it.
  require(!stream->pageable_upload_is_queued, "No wait follows a pageable upload.");
  stream->recording ? stream->recorded.push_back(std::move(work)) : stream->queued.push_back(std::move(work));
  return 0;
}

bool advance(Stream* stream, long end) {
  const Lock lock(mutex);
  for (; stream->done < end; ++stream->done, stream->queued.pop_front()) {
    if (kernel_fault.empty()) stream->queued.front()();
    if (std::exchange(stalled, false)) return false;
  }
  return true;
}

void stall() { stalled = true; }

Size size_of_block(const void* pointer) { return blocks.at(static_cast<const char*>(pointer)).bytes; }

void set_block(const void* pointer, Size bytes) {
  blocks.erase(static_cast<const char*>(pointer));
  if (bytes > 0) blocks[static_cast<const char*>(pointer)] = {bytes, false};
}

void add_kernel(const Kernel& kernel) { (*loading)[kernel.name] = {kernel}; }

std::string describe_address(const void* address) {
  char text[200];
  std::snprintf(text, sizeof text, "%p, which is freed or was never allocated", address);
  for (const auto& [start, block] : blocks) {
    const long offset = static_cast<const char*>(address) - start;
    if (offset >= -long(kGuardBytes) && offset < long(block.bytes + kGuardBytes))
      std::snprintf(text, sizeof text, "at byte %ld of an allocation of %lu bytes", offset, block.bytes);
  }
  return text;
}

extern "C" {

int cuMemcpyHtoDAsync_v2(void* device, const void* host, Size bytes, Stream* stream) {
  const Lock lock(mutex);
  const bool pinned = lies_in_block(host, bytes, true), recording = stream && stream->recording;
  require(pinned || !recording, "A pageable upload is recorded.");
  const std::string content(static_cast<const char*>(host), recording ? 0 : bytes);
  enqueue(stream, [=] {
    require_on_device(stream, device, bytes);
    require(!pinned || lies_in_block(host, bytes, true), "An upload's source was freed.");
    require(std::memcmp(host, content.data(), content.size()) == 0, "An upload's source was changed.");
    std::memcpy(device, host, bytes);
    uploaded_bytes += bytes;
  });
  if (stream) stream->pageable_upload_is_queued = !pinned;
  return 0;
}

int cuMemcpyDtoHAsync_v2(void* host, const void* device, Size bytes, Stream* stream) {
  return enqueue(stream, [=] {
    require_on_device(stream, device, bytes);
    std::memcpy(host, device, bytes);
  });
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, Size bytes, Stream* stream) {
  return enqueue(stream, [=] {
    require_on_device(stream, to, bytes);
    require_on_device(stream, from, bytes);
    std::memcpy(to, from, bytes);
  });
}

int cuMemsetD8Async(void* device, unsigned char value, Size bytes, Stream* stream) {
  return enqueue(stream, [=] {
    require_on_device(stream, device, bytes);
    std::memset(device, value, bytes);
  });
}

// Attributes are ignored: a kernel that may start early still starts after the one before it has ended.
int cuLaunchKernelEx(const LaunchSettings* settings, const Function* function, void** arguments, void**) {
  const Kernel& kernel = function->kernel;
  if (const char* limit = broken_limit(*function, *settings))
    return error(kInvalidValue, std::string(kernel.name) + " is launched with " + limit);
  std::vector<std::string> values;
  for (int i = 0; i < kernel.parameters; ++i) values.emplace_back(static_cast<char*>(arguments[i]), kernel.sizes[i]);
  const Size most_shared = function->opted_bytes < 0 ? kMostStaticShared : most_shared_bytes();
  const Launch launch{&kernel, settings->blocks, settings->threads, settings->shared_bytes, most_shared};
  return enqueue(settings->stream, [launch, values]() mutable {
    ++launches;
    std::vector<void*> addresses;
    for (std::string& value : values) addresses.push_back(value.data());
    if (runs_kernels) kernel_fault = run_grid(launch, addresses.data());
  });
}

int cuLaunchKernel(const Function* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned x,
                   unsigned y, unsigned z, unsigned shared_bytes, Stream* stream, void** arguments, void**) {
  const LaunchSettings settings{{blocks_x, blocks_y, blocks_z}, {x, y, z}, shared_bytes, stream};
  return cuLaunchKernelEx(&settings, function, arguments, nullptr);
}

int cuLaunchHostFunc(Stream* stream, void (*function)(void*), void* data) {
  return enqueue(stream, [=] { function(data); });
}

int cuStreamSynchronize(Stream* stream) {
  if (!stream) return 0;
  const Lock lock(mutex);
  require(!stream->recording, "A wait is recorded.");
  while (!advance(stream, stream->end())) usleep(100);
  stream->pageable_upload_is_queued = false;
  return take_fault();
}

int cuStreamCreate(Stream** stream, unsigned) { return give(stream, new Stream); }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, 0; }
int cuStreamBeginCapture_v2(Stream* stream, int) { return give(&stream->recording, true); }

int cuStreamEndCapture(Stream* stream, Graph** graph) {
  const Lock lock(mutex);
  stream->recording = false;
  return give(graph, new Graph{std::exchange(stream->recorded, {}), frees});
}

int cuGraphLaunch(const Graph* graph, Stream* stream) {
  const Lock lock(mutex);
  // Kernels that run show for themselves whether they use freed memory.
  require(runs_kernels || graph->frees == frees, "A graph may hold an address that has been freed.");
  ++replays;
  for (const auto& work : graph->work) {
    if (const int result = enqueue(stream, work)) return result;
  }
  return 0;
}

int cuGraphInstantiateWithFlags(Graph** copy, const Graph* graph, Bits) { return give(copy, new Graph(*graph)); }
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }

int cuMemAlloc_v2(void** pointer, Size bytes) { return allocate(pointer, bytes, false); }
int cuMemAllocHost_v2(void** pointer, Size bytes) { return allocate(pointer, bytes, true); }
int cuMemFree_v2(void* pointer) { return release(pointer); }
int cuMemFreeHost(void* pointer) { return release(pointer); }
int cuMemGetInfo_v2(long* free, long* total) { return give(free, free_bytes) + give(total, 1L << 37); }

// The image is a line with the size of a shared object, and then that object. See compiler.py.
int cuModuleLoadData(Module** module, const char* image) {
  const Lock lock(mutex);
  Size bytes = 0;
  if (std::sscanf(std::string(image, 40).c_str(), "emulated kernels %lu", &bytes) != 1)
    return error(kInvalidImage, "these kernels come from the real NVRTC");
  std::string path = std::filesystem::temp_directory_path() / "emulated-kernels-XXXXXX";
  const int file = mkstemp(path.data());
  const bool written = write(file, std::strchr(image, '\n') + 1, bytes) == long(bytes);
  close(file);
  *module = loading = new Module;
  const bool loaded = written && dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  unlink(path.c_str());
  if (!written) return error(kInvalidImage, "can't write " + path);
  return loaded ? 0 : error(kInvalidImage, dlerror());
}

int cuModuleGetFunction(Function** function, Module* module, const char* name) {
  if (!module->count(name)) return error(kNotFound, std::string("there is no kernel ") + name);
  return give(function, &module->at(name));
}

int cuFuncSetAttribute(Function* function, int attribute, int value) {
  constexpr int kMostDynamicShared = 8;
  if (attribute != kMostDynamicShared) return 0;
  if (value < 0 || value > most_shared_bytes())
    return error(kInvalidValue, std::string(function->kernel.name) + " opts for more shared memory than the GPU has");
  return give(&function->opted_bytes, long(value));
}

int cuDeviceGetAttribute(int* value, int attribute, int) {
  const std::map<int, int> values{{16, kMultiprocessors},
                                  {18, integrated},
                                  {75, architecture() / 10},
                                  {76, architecture() % 10},
                                  {97, most_shared_bytes()}};
  if (!values.count(attribute)) return error(kInvalidValue, "unknown attribute " + std::to_string(attribute));
  return give(value, values.at(attribute));
}

int cuInit(unsigned) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible && visible[0] != '0' ? kNoDevice : 0;
}

int cuGetErrorString(int, const char** message) { return give<const char*>(message, last_error); }
int cuDeviceGetName(char* name, int size, int) { return std::snprintf(name, size, "Emulated GPU"), 0; }
int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int) { return give(device, 0); }
int cuCtxGetDevice(int* device) { return give(device, 0); }
int cuDeviceTotalMem_v2(long* bytes, int) { return give(bytes, 1L << 37); }
int cuDevicePrimaryCtxRetain(void** context, int) { return give<void*>(context, &blocks); }
// The real NVRTC asks the driver for private tables, and can do without.
int cuGetExportTable() { return kInvalidValue; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
int cuCtxPushCurrent_v2() { return 0; }
int cuCtxPopCurrent_v2() { return 0; }
int cuModuleUnload() { return 0; }
}

}  // namespace emulator
