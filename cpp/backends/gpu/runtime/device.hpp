// Owners of CUDA's objects. All but Context are used and destroyed only while a Context::Scope is open.
#pragma once

#include <cstring>
#include <exception>
#include <memory>
#include <vector>

#include "backends/gpu/runtime/driver.hpp"
#include "support/host_memory.hpp"

namespace freshet::cuda {

// The device's primary context, which torch shares. It is kept for the life of the process: starting it takes long.
// An owner that fails to start gives it back, so that a fall-back to another device holds no memory on this one.
class Context {
 public:
  explicit Context(int device) : device_(device) { check(driver().context_retain(&handle_, device), "starting"); }
  Context(const Context&) = delete;
  ~Context() {
    if (std::uncaught_exceptions() > 0 && !forked()) driver().context_release(device_);
  }

  // Makes the context current on this thread, and then restores the caller's.
  class Scope {
   public:
    explicit Scope(const Context& context) { check(driver().context_push(context.handle_), "being selected"); }
    Scope(const Scope&) = delete;
    ~Scope() {
      Handle popped;
      driver().context_pop(&popped);
    }
  };

 private:
  int device_;
  Handle handle_ = nullptr;
};

template <class T>
void destroy_within(const Context& context, std::unique_ptr<T>& owner) noexcept {
  try {
    const Context::Scope scope(context);
    owner.reset();
  } catch (...) {
    // After a fork, or as the process ends, the driver is out of reach and owns nothing of ours.
    static_cast<void>(owner.release());
  }
}

template <auto Free>
struct Release {
  void operator()(void* handle) const { (driver().*Free)(handle); }
};

template <auto Free>
using Owned = std::unique_ptr<void, Release<Free>>;

template <class T, auto Allocate, auto Free>
class Memory {
 public:
  T* data() const { return static_cast<T*>(block_.get()); }
  size_t bytes() const { return size_ * sizeof(T); }

  // Makes room for `size` entries. Returns whether that moved the array, which loses its content.
  bool grow(size_t size) {
    if (size <= size_) return false;
    block_.reset();
    size_ = 0;
    void* block = nullptr;
    check((driver().*Allocate)(&block, with_headroom(size) * sizeof(T)), "allocating memory");
    block_.reset(block);
    size_ = with_headroom(size);
    return true;
  }

 private:
  Owned<Free> block_;
  size_t size_ = 0;
};

template <class T>
using DeviceArray = Memory<T, &Driver::allocate, &Driver::free>;
template <class T>
using PinnedArray = Memory<T, &Driver::allocate_pinned, &Driver::free_pinned>;

class Module {
 public:
  explicit Module(const std::string& binary) {
    Handle module = nullptr;
    check(driver().module_load(&module, binary.data()), "loading kernels");
    handle_.reset(module);
  }

  Handle operator[](const char* name) const {
    Handle function = nullptr;
    check(driver().module_function(&function, handle_.get(), name), "finding a kernel");
    return function;
  }

  // A function that may be launched with this much dynamic shared memory.
  Handle function(const char* name, int shared_bytes) const {
    constexpr int kMostSharedBytes = 8;
    const Handle function = (*this)[name];
    check(driver().function_set(function, kMostSharedBytes, shared_bytes), "loading kernels");
    return function;
  }

 private:
  Owned<&Driver::module_unload> handle_;
};

struct Extent {
  size_t x, y = 1;
  unsigned shared_bytes = 0;  // of each block, beyond what the kernel declares
};

inline size_t blocks_for(size_t items, size_t per_block) { return (items + per_block - 1) / per_block; }

// Recorded work that starts with one call.
using Replay = Owned<&Driver::replay_destroy>;

class Stream {
 public:
  Stream() : api_(driver()) {
    constexpr unsigned kApartFromDefaultStream = 1;
    check(api_.stream_create(&handle_, kApartFromDefaultStream), "making a stream");
    owner_.reset(handle_);
  }

  // Somebody else's stream.
  explicit Stream(Handle borrowed) : api_(driver()), handle_(borrowed) {}

  Stream(const Stream&) = delete;
  ~Stream() {
    if (staged_bytes_ > 0) drain();
  }

  Handle handle() const { return handle_; }

  template <class... Arguments>
  void launch(Handle function, Extent blocks, int threads, Arguments... arguments) const {
    void* addresses[] = {&arguments...};
    check(api_.launch(function, unsigned(blocks.x), unsigned(blocks.y), 1, threads, 1, 1, blocks.shared_bytes, handle_,
                      addresses, nullptr),
          "starting a kernel");
  }

  // The kernel may start before the previous one ends. See kernels/blocks/dependent_launch.hpp.
  template <class... Arguments>
  void launch_early(Handle function, Extent blocks, unsigned threads, const Arguments&... arguments) const {
    constexpr LaunchAttribute kMayOverlap{6, {1}};  // programmatic stream serialization
    const unsigned x = unsigned(blocks.x), y = unsigned(blocks.y);
    const LaunchSettings settings{{x, y, 1}, {threads, 1, 1}, blocks.shared_bytes, handle_, &kMayOverlap, 1};
    void* addresses[] = {const_cast<Arguments*>(&arguments)...};
    check(api_.launch_with(settings, function, addresses), "starting a kernel");
  }

  // `host` may be changed or freed once this returns. CUDA promises that for no asynchronous copy, not even from
  // pageable memory, so a small one goes through the stream's own buffer, and a large one is waited for.
  template <class T>
  void upload(T* device, const T* host, size_t count) const {
    constexpr size_t kStagingBytes = size_t(1) << 20, kAlignment = 64;
    const size_t bytes = count * sizeof(T);
    if (bytes == 0) return;
    if (recording_) throw std::logic_error("Only an upload from a pinned array can be recorded.");
    if (bytes > kStagingBytes) {
      enqueue_upload(device, host, bytes);
      return wait();
    }
    if (staged_bytes_ + bytes > kStagingBytes) wait();
    staging_.grow(kStagingBytes);
    char* staged = staging_.data() + staged_bytes_;
    std::memcpy(staged, host, bytes);
    staged_bytes_ += blocks_for(bytes, kAlignment) * kAlignment;
    enqueue_upload(device, staged, bytes);
  }

  // Reads `host` at any time until the next wait(), and again in each replay.
  template <class T>
  void upload_pinned(T* device, const PinnedArray<T>& host, size_t first, size_t count) const {
    if (count > 0) enqueue_upload(device, host.data() + first, count * sizeof(T));
  }

  template <class T, class Vector>
  void assign(DeviceArray<T>& device, const Vector& host) const {
    device.grow(host.size());
    upload(device.data(), host.data(), host.size());
  }

  template <class T>
  void copy(T* device, const T* from_device, size_t count) const {
    check(api_.copy(device, from_device, count * sizeof(T), handle_), "copying data");
  }

  // Writes to `host` at any time until the next wait().
  template <class T>
  void download(T* host, const T* device, size_t count) const {
    check(api_.download(host, device, count * sizeof(T), handle_), "sending data");
  }

  template <class T>
  void clear(T* device, size_t count) const {
    check(api_.fill(device, 0, count * sizeof(T), handle_), "clearing memory");
  }

  void wait() const {
    check(api_.stream_wait(handle_), "computing");
    staged_bytes_ = 0;
  }

  // A wait() for clean-up: a stream that has failed reads nothing more either.
  void drain() const noexcept {
    api_.stream_wait(handle_);
    staged_bytes_ = 0;
  }

  // Records what `enqueue` puts on this stream, without running it.
  template <class Enqueue>
  Replay record(Enqueue enqueue) const {
    constexpr int kLeaveOtherThreadsAlone = 2;
    check(api_.capture_begin(handle_, kLeaveOtherThreadsAlone), "recording");
    Handle graph = nullptr, replay = nullptr;
    try {
      recording_ = true;
      enqueue();
      recording_ = false;
    } catch (...) {
      recording_ = false;
      if (api_.capture_end(handle_, &graph) == 0) api_.graph_destroy(graph);
      throw;
    }
    check(api_.capture_end(handle_, &graph), "recording");
    const Owned<&Driver::graph_destroy> owner(graph);
    check(api_.graph_instantiate(&replay, graph, 0), "recording");
    return Replay(replay);
  }

  void play(const Replay& replay) const { check(api_.replay_launch(replay.get(), handle_), "starting kernels"); }

 private:
  void enqueue_upload(void* device, const void* host, size_t bytes) const {
    check(api_.upload(device, host, bytes, handle_), "receiving data");
  }

  const Driver& api_;
  Handle handle_ = nullptr;
  Owned<&Driver::stream_destroy> owner_;
  mutable PinnedArray<char> staging_;
  mutable size_t staged_bytes_ = 0;  // that queued copies may still read
  mutable bool recording_ = false;
};

}  // namespace freshet::cuda
