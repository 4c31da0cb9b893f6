#include "backends/gpu/runtime/driver.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "support/host_memory.hpp"

namespace freshet::cuda {
namespace {

constexpr int kOutOfMemory = 2, kNotInitialised = 3, kStubLibrary = 34, kNoDevice = 100;
constexpr int kMultiprocessors = 16, kIntegrated = 18, kCapabilityMajor = 75, kCapabilityMinor = 76, kSharedBytes = 97;

std::atomic<pid_t> starting_process{0};

struct Start {
  std::optional<Driver> driver;
  int result = kNoDevice;

  Start() {
    const Library library("libcuda.so.1");
    if (!library) return;
    driver.emplace(Driver{library});
    result = driver->init(0);
    if (result == 0) starting_process = getpid();
  }

  bool no_device() const { return result == kNoDevice || result == kStubLibrary; }
};

const Start& start() {
  static const Start once;
  return once;
}

std::string explain(int result) {
  const char* message = nullptr;
  start().driver->error_string(result, &message);
  return text(message ? message : "unknown error", " (CUDA error ", result, ")");
}

int driver_version() {
  int version = 0;
  check(driver().version(&version), "being inspected");
  return version;
}

}  // namespace

bool forked() { return starting_process != 0 && starting_process != getpid(); }

const Driver& driver() {
  const Start& state = start();
  if (!state.driver) {
    fail(FRESHET_BAD_DEVICE, "There is no GPU to use: NVIDIA's driver (libcuda.so.1) is not installed. ",
         "Install it, or use the device 'cpu'.");
  }
  if (state.no_device()) {
    fail(FRESHET_BAD_DEVICE, "There is no GPU to use: CUDA sees no device. ",
         "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the device 'cpu'.");
  }
  if (forked()) {
    fail(FRESHET_BAD_DEVICE, "CUDA can't be used in the child of a fork once the parent has used it. ",
         "Start processes with the 'spawn' method, or use the device 'cpu'.");
  }
  if (state.result != 0) {
    // A broken driver gives this error, and so does a fork whose parent used CUDA through another library.
    const char* if_forked = state.result == kNotInitialised
                                ? " If this process is a fork of one that has used CUDA, start it with 'spawn' instead."
                                : "";
    fail(FRESHET_BAD_DEVICE, "NVIDIA's driver did not start: ", explain(state.result),
         ". Check nvidia-smi, or use the device 'cpu'.", if_forked);
  }
  return *state.driver;
}

void check(int result, const char* doing) {
  if (result == kOutOfMemory) throw std::bad_alloc();
  if (result != 0) {
    fail(FRESHET_BAD_DEVICE, "The GPU failed while ", doing, ": ", explain(result),
         ". Check it with nvidia-smi and `freshet doctor`, or use the device 'cpu'.");
  }
}

int count_devices() {
  int count = 0;
  if (!start().no_device()) check(driver().device_count(&count), "being counted");
  return count;
}

DeviceInfo inspect_device(int index) {
  const Driver& api = driver();
  if (index < 0 || index >= count_devices()) {
    fail(FRESHET_BAD_DEVICE, "There is no GPU number ", index, ": CUDA sees ", count_devices(),
         ", numbered from 0. Choose one of those, or check CUDA_VISIBLE_DEVICES.");
  }
  DeviceInfo info;
  char name[256] = {};
  int major = 0, minor = 0;
  const char* doing = "being inspected";
  check(api.device_get(&info.device, index), doing);
  check(api.device_name(name, sizeof name - 1, info.device), doing);
  check(api.device_attribute(&major, kCapabilityMajor, info.device), doing);
  check(api.device_attribute(&minor, kCapabilityMinor, info.device), doing);
  check(api.device_attribute(&info.multiprocessors, kMultiprocessors, info.device), doing);
  check(api.device_attribute(&info.shared_bytes, kSharedBytes, info.device), doing);
  check(api.device_memory(&info.memory, info.device), doing);
  info.name = name;
  info.architecture = 10 * major + minor;
  return info;
}

DeviceInfo usable_device(int index) {
  constexpr int kOldestArchitecture = 70;
  const DeviceInfo device = inspect_device(index);
  if (device.architecture < kOldestArchitecture) {
    fail(FRESHET_BAD_DEVICE, "The GPU ", device.name, " is sm_", device.architecture, ", and Freshet needs sm_",
         kOldestArchitecture, " or later. Use the device 'cpu'.");
  }
  return device;
}

size_t free_device_memory() {
  const char* doing = "being inspected";
  size_t free = 0, total = 0;
  int device = 0, integrated = 0;
  check(driver().memory_info(&free, &total), doing);
  check(driver().context_device(&device), doing);
  check(driver().device_attribute(&integrated, kIntegrated, device), doing);
  // Where the GPU shares the host's memory, as a GB10 does, CUDA counts the page cache as used, though Linux gives it
  // up.
  return integrated ? std::min(total, std::max(free, free_host_memory())) : free;
}

int driver_major_version() { return driver_version() / 1000; }

// CUDA graphs can record such launches since 12.3.
bool can_launch_early(const DeviceInfo& device) { return device.architecture >= 90 && driver_version() >= 12030; }

std::string describe_device(int index) {
  const DeviceInfo info = inspect_device(index);
  return text(info.name, ", sm_", info.architecture, ", ", info.memory >> 20, " MiB");
}

}  // namespace freshet::cuda
