// Stands in for NVIDIA's driver, to check what the host asks of it. Kernels do nothing. Queued work runs as late as
// CUDA's manual allows, which is at the next wait, and whatever is unsafe under that rule ends the process.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace {

struct Block {
  size_t bytes;
  bool pinned;
};
using Work = std::vector<std::function<void()>>;
struct Graph {
  Work work;
  long frees;
};

std::map<const char*, Block> blocks;
Work queued, recorded;
bool recording = false, pageable_upload_is_queued = false;
long frees = 0;

void require(bool condition, const char* problem) {
  if (condition) return;
  std::fprintf(stderr, "%s\n", problem);
  std::abort();
}

bool lies_in_block(const void* pointer, size_t bytes, bool pinned) {
  const char* first = static_cast<const char*>(pointer);
  auto block = blocks.upper_bound(first);
  if (block == blocks.begin()) return false;
  --block;
  return block->second.pinned == pinned && first + bytes <= block->first + block->second.bytes;
}

void require_on_device(const void* pointer, size_t bytes) {
  require(lies_in_block(pointer, bytes, false), "Work reaches outside the device's allocations.");
}

// Pageable memory can be freed unseen, so only a wait may follow an upload from it.
void require_no_pageable_upload() { require(!pageable_upload_is_queued, "No wait follows a pageable upload."); }

int enqueue(std::function<void()> work) {
  require_no_pageable_upload();
  (recording ? recorded : queued).push_back(std::move(work));
  return 0;
}

int allocate(void** pointer, size_t bytes, bool pinned) {
  require_no_pageable_upload();
  require(bytes > 0, "An allocation is empty.");
  blocks[static_cast<char*>(*pointer = std::malloc(bytes))] = {bytes, pinned};
  return 0;
}

int release(void* pointer) {
  require(blocks.erase(static_cast<char*>(pointer)) == 1, "What is freed was not allocated.");
  std::free(pointer);
  ++frees;
  return 0;
}

template <class T>
int give(T* place, T value) {
  *place = value;
  return 0;
}

void* const kHandle = &blocks;

}  // namespace

extern "C" {

long uploaded_bytes = 0, replays = 0, free_bytes = 1L << 33;
int integrated = 0;

int cuMemcpyHtoDAsync_v2(void* device, const void* host, size_t bytes, void*) {
  const bool pinned = lies_in_block(host, bytes, true);
  require(pinned || !recording, "A pageable upload is recorded.");
  const std::string content(static_cast<const char*>(host), recording ? 0 : bytes);
  enqueue([=] {
    require_on_device(device, bytes);
    require(!pinned || lies_in_block(host, bytes, true), "An upload's source was freed.");
    require(std::memcmp(host, content.data(), content.size()) == 0, "An upload's source was changed.");
    std::memcpy(device, host, bytes);
    uploaded_bytes += bytes;
  });
  pageable_upload_is_queued = !pinned;
  return 0;
}

int cuMemcpyDtoHAsync_v2(void* host, const void* device, size_t bytes, void*) {
  return enqueue([=] {
    require_on_device(device, bytes);
    std::memcpy(host, device, bytes);
  });
}

int cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t bytes, void*) {
  return enqueue([=] {
    require_on_device(to, bytes);
    require_on_device(from, bytes);
    std::memcpy(to, from, bytes);
  });
}

int cuMemsetD8Async(void* device, unsigned char value, size_t bytes, void*) {
  return enqueue([=] {
    require_on_device(device, bytes);
    std::memset(device, value, bytes);
  });
}

int cuLaunchKernel() {
  return enqueue([] {});
}

int cuStreamSynchronize(void*) {
  require(!recording, "A wait is recorded.");
  for (const auto& work : queued) work();
  queued.clear();
  pageable_upload_is_queued = false;
  return 0;
}

int cuStreamBeginCapture_v2() { return give(&recording, true); }

int cuStreamEndCapture(void*, Graph** graph) {
  recording = false;
  *graph = new Graph{{}, frees};
  (*graph)->work.swap(recorded);
  return 0;
}

int cuGraphLaunch(const Graph* graph, void*) {
  require(graph->frees == frees, "A graph may hold an address that has been freed.");
  for (const auto& work : graph->work) enqueue(work);
  ++replays;
  return 0;
}

int cuGraphInstantiateWithFlags(Graph** copy, const Graph* graph, unsigned long long) {
  return give(copy, new Graph(*graph));
}
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, 0; }

int cuMemAlloc_v2(void** pointer, size_t bytes) { return allocate(pointer, bytes, false); }
int cuMemAllocHost_v2(void** pointer, size_t bytes) { return allocate(pointer, bytes, true); }
int cuMemFree_v2(void* pointer) { return release(pointer); }
int cuMemFreeHost(void* pointer) { return release(pointer); }
int cuMemGetInfo_v2(long* free, long* total) { return give(free, free_bytes) + give(total, 1L << 37); }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  const std::map<int, int> values{{16, 132}, {18, integrated}, {75, 9}, {76, 0}, {97, 227 << 10}};
  return give(value, values.at(attribute));
}

int cuDriverGetVersion(int* version) { return give(version, 13000); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int) { return give(device, 0); }
int cuCtxGetDevice(int* device) { return give(device, 0); }
int cuDeviceTotalMem_v2(long* bytes, int) { return give(bytes, 1L << 37); }
int cuDevicePrimaryCtxRetain(void** context, int) { return give(context, kHandle); }
int cuModuleLoadData(void** module, const void*) { return give(module, kHandle); }
int cuModuleGetFunction(void** function, void*, const char*) { return give(function, kHandle); }
int cuStreamCreate(void** stream, unsigned) { return give(stream, kHandle); }
// NVRTC asks the driver for private tables, and can do without.
int cuGetExportTable() { return 1; }
int cuInit() { return 0; }
int cuGetErrorString() { return 0; }
int cuDeviceGetName() { return 0; }
int cuDevicePrimaryCtxRelease_v2() { return 0; }
int cuCtxPushCurrent_v2() { return 0; }
int cuCtxPopCurrent_v2() { return 0; }
int cuModuleUnload() { return 0; }
int cuFuncSetAttribute() { return 0; }
int cuStreamDestroy_v2() { return 0; }
}
