// The part of CUDA's driver API that Freshet uses, declared here so that building needs no toolkit.
#pragma once

#include <cstddef>
#include <string>

#include "support/library.hpp"

namespace freshet::cuda {

using Handle = void*;

// CUlaunchAttribute and CUlaunchConfig.
struct LaunchAttribute {
  int id;
  alignas(8) int value[16];
};
struct LaunchSettings {
  unsigned blocks[3], threads[3], shared_bytes;
  Handle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Device addresses are 64-bit integers in the API, which are passed just as pointers are.
struct Driver {
  Library library;
  int (*init)(unsigned) = library["cuInit"];
  int (*version)(int*) = library["cuDriverGetVersion"];
  int (*error_string)(int, const char**) = library["cuGetErrorString"];
  int (*device_count)(int*) = library["cuDeviceGetCount"];
  int (*device_get)(int*, int) = library["cuDeviceGet"];
  int (*device_name)(char*, int, int) = library["cuDeviceGetName"];
  int (*device_attribute)(int*, int, int) = library["cuDeviceGetAttribute"];
  int (*device_memory)(size_t*, int) = library["cuDeviceTotalMem_v2"];
  int (*context_retain)(Handle*, int) = library["cuDevicePrimaryCtxRetain"];
  int (*context_release)(int) = library["cuDevicePrimaryCtxRelease_v2"];
  int (*context_push)(Handle) = library["cuCtxPushCurrent_v2"];
  int (*context_pop)(Handle*) = library["cuCtxPopCurrent_v2"];
  int (*context_device)(int*) = library["cuCtxGetDevice"];
  int (*module_load)(Handle*, const void*) = library["cuModuleLoadData"];
  int (*module_unload)(Handle) = library["cuModuleUnload"];
  int (*module_function)(Handle*, Handle, const char*) = library["cuModuleGetFunction"];
  int (*function_set)(Handle, int, int) = library["cuFuncSetAttribute"];
  int (*stream_create)(Handle*, unsigned) = library["cuStreamCreate"];
  int (*stream_destroy)(Handle) = library["cuStreamDestroy_v2"];
  int (*stream_wait)(Handle) = library["cuStreamSynchronize"];
  int (*capture_begin)(Handle, int) = library["cuStreamBeginCapture_v2"];
  int (*capture_end)(Handle, Handle*) = library["cuStreamEndCapture"];
  int (*graph_instantiate)(Handle*, Handle, unsigned long long) = library["cuGraphInstantiateWithFlags"];
  int (*graph_destroy)(Handle) = library["cuGraphDestroy"];
  int (*replay_launch)(Handle, Handle) = library["cuGraphLaunch"];
  int (*replay_destroy)(Handle) = library["cuGraphExecDestroy"];
  int (*memory_info)(size_t*, size_t*) = library["cuMemGetInfo_v2"];
  int (*allocate)(void**, size_t) = library["cuMemAlloc_v2"];
  int (*free)(void*) = library["cuMemFree_v2"];
  int (*allocate_pinned)(void**, size_t) = library["cuMemAllocHost_v2"];
  int (*free_pinned)(void*) = library["cuMemFreeHost"];
  int (*upload)(void*, const void*, size_t, Handle) = library["cuMemcpyHtoDAsync_v2"];
  int (*download)(void*, const void*, size_t, Handle) = library["cuMemcpyDtoHAsync_v2"];
  int (*copy)(void*, const void*, size_t, Handle) = library["cuMemcpyDtoDAsync_v2"];
  int (*fill)(void*, unsigned char, size_t, Handle) = library["cuMemsetD8Async"];
  int (*launch)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,
                void**) = library["cuLaunchKernel"];

  // Looked up at first use, as drivers before CUDA 11.8 lack it.
  int launch_with(const LaunchSettings& settings, Handle function, void** arguments) const {
    static int (*const call)(const LaunchSettings*, Handle, void**, void**) = library["cuLaunchKernelEx"];
    return call(&settings, function, arguments, nullptr);
  }

  // Makes a CUtensorMap of a float32 matrix, whose boxes get the 128-byte swizzle. Sizes are columns and then rows.
  // Looked up at first use, as it came with CUDA 12.
  int describe_matrix(void* map, void* data, const size_t (&sizes)[2], const unsigned (&box)[2]) const {
    static int (*const call)(void*, int, unsigned, void*, const size_t*, const size_t*, const unsigned*,
                             const unsigned*, int, int, int, int) = library["cuTensorMapEncodeTiled"];
    constexpr int kFloat32 = 7, kNotInterleaved = 0, kSwizzle128 = 3, kFetch256 = 3, kFillWithZeros = 0;
    const size_t stride = sizes[0] * sizeof(float);
    const unsigned steps[] = {1, 1};
    return call(map, kFloat32, 2, data, sizes, &stride, box, steps, kNotInterleaved, kSwizzle128, kFetch256,
                kFillWithZeros);
  }
};

// Starts the driver at first use. Throws if it can't be used, as in the child of a fork.
const Driver& driver();

// Whether this process is the child of a fork that came after the driver's start.
bool forked();

// Throws std::bad_alloc or an Error unless `result` is success.
void check(int result, const char* doing);

// 0 with no driver or no device.
int count_devices();

struct DeviceInfo {
  int device, architecture, multiprocessors;
  int shared_bytes;  // the most that a block may ask for
  std::string name;
  size_t memory;
};

DeviceInfo inspect_device(int index);
// Throws if it is too old.
DeviceInfo usable_device(int index);
// Of the current context's device.
size_t free_device_memory();
int driver_major_version();
bool can_launch_early(const DeviceInfo& device);
std::string describe_device(int index);

}  // namespace freshet::cuda
