// Copies between the GPUs of one node through CUDA IPC, and transfers over NCCL. Both have streams of their own, so
// that they run beside the engine's kernels.
#include <algorithm>
#include <map>

#include "backends/gpu/runtime/device.hpp"
#include "halo/nccl.hpp"

namespace freshet::halo {
namespace {

using namespace cuda;

constexpr int kNotReady = 600;
constexpr Seconds kAlert{0.05};

struct IpcHandle {
  char bytes[64];
};

// What only routes need of the driver.
struct RouteDriver {
  Library library = driver().library;
  int (*priority_range)(int*, int*) = library["cuCtxGetStreamPriorityRange"];
  int (*stream_create)(Handle*, unsigned, int) = library["cuStreamCreateWithPriority"];
  int (*stream_query)(Handle) = library["cuStreamQuery"];
  int (*stream_follow)(Handle, Handle, unsigned) = library["cuStreamWaitEvent"];
  int (*event_create)(Handle*, unsigned) = library["cuEventCreate"];
  int (*event_record)(Handle, Handle) = library["cuEventRecord"];
  int (*event_destroy)(Handle) = library["cuEventDestroy_v2"];
  int (*ipc_export)(IpcHandle*, void*) = library["cuIpcGetMemHandle"];
  int (*ipc_open)(void**, IpcHandle, unsigned) = library["cuIpcOpenMemHandle_v2"];
  int (*ipc_close)(void*) = library["cuIpcCloseMemHandle"];
};

void check_ipc(int result) {
  if (result == 0) return;
  const char* reason = nullptr;
  driver().error_string(result, &reason);
  fail(FRESHET_BAD_DEVICE, "CUDA IPC failed: ", reason ? reason : "unknown error", " (CUDA error ", result,
       "). Let each rank see all the GPUs of its node, and check their links with `nvidia-smi topo -p2p w`.");
}

// Lives only while its context is current.
struct OnDevice {
  RouteDriver api;
  Owned<&Driver::stream_destroy> copies{make_stream()}, network{make_stream()};
  std::unique_ptr<void, int (*)(Handle)> packed{make_event(), api.event_destroy};
  Owned<&Driver::free> outbox, inbox;
  PinnedArray<char> staged, fetched;
  std::optional<Nccl> nccl;  // last, so that its kernels end before their memory is freed

  // The highest priority lets NCCL's kernel start as soon as some of the engine's blocks end.
  Handle make_stream() const {
    constexpr unsigned kApartFromDefaultStream = 1;
    int lowest = 0, highest = 0;
    Handle stream = nullptr;
    check(api.priority_range(&lowest, &highest), "being inspected");
    check(api.stream_create(&stream, kApartFromDefaultStream, highest), "making a stream");
    return stream;
  }

  Handle make_event() const {
    constexpr unsigned kWithoutTiming = 2;
    Handle event = nullptr;
    check(api.event_create(&event, kWithoutTiming), "making an event");
    return event;
  }
};

class GpuTransport final : public Transport {
 public:
  GpuTransport(int rank, int gpu) : rank_(rank), context_(inspect_device(gpu).device) {
    const Context::Scope scope(context_);
    device_ = std::make_unique<OnDevice>();
  }
  ~GpuTransport() override { destroy_within(context_, device_); }

  void start_network(const Team& team, const std::vector<std::string>& libraries, Seconds timeout) {
    const Context::Scope scope(context_);
    device_->nccl.emplace(team, libraries, timeout);
  }

  bool on_gpu() const override { return true; }

  std::string allocate(size_t outbox_bytes, size_t inbox_bytes) override {
    const Context::Scope scope(context_);
    const auto replace = [](Owned<&Driver::free>& box, size_t bytes) {
      // A smaller block could share its pages with other arrays, and IPC would export those too.
      constexpr size_t kPage = size_t(2) << 20;
      box.reset();
      void* block = nullptr;
      check(driver().allocate(&block, blocks_for(bytes, kPage) * kPage), "allocating memory");
      box.reset(block);
    };
    replace(device_->outbox, outbox_bytes);
    replace(device_->inbox, inbox_bytes);
    // A route that has only a network never opens the handle, and must not fail for want of one.
    IpcHandle handle{};
    export_result_ = device_->api.ipc_export(&handle, inbox());
    return {handle.bytes, sizeof handle};
  }

  void open(int rank, const std::string& address) override {
    constexpr unsigned kEnablePeerAccess = 1;
    if (rank == rank_) return;
    check_ipc(export_result_);
    const Context::Scope scope(context_);
    IpcHandle handle;
    address.copy(handle.bytes, sizeof handle);
    void* mapped = nullptr;
    check_ipc(device_->api.ipc_open(&mapped, handle, kEnablePeerAccess));
    others_[rank] = static_cast<char*>(mapped);
  }

  void close() noexcept override {
    if_reachable([&] {
      driver().stream_wait(device_->copies.get());
      for (const auto& [rank, mapped] : others_) device_->api.ipc_close(mapped);
    });
    others_.clear();
  }

  void hang_up() noexcept override {
    if_reachable([&] { device_->nccl.reset(); });
  }

  void leak_inbox() noexcept override { static_cast<void>(device_->inbox.release()); }

  char* outbox() const override { return static_cast<char*>(device_->outbox.get()); }
  char* inbox() const override { return static_cast<char*>(device_->inbox.get()); }

  void send(const std::vector<Transfer>& transfers, void* stream, const Deadline& deadline) override {
    const Context::Scope scope(context_);
    const RouteDriver& api = device_->api;
    const Handle copies = device_->copies.get(), network = device_->network.get(), packed = device_->packed.get();
    if (!stream) Stream(copies).upload_pinned(outbox(), device_->staged, 0, staged_bytes_);
    check(api.event_record(packed, stream ? stream : copies), "sending data");
    check(api.stream_follow(copies, packed, 0), "sending data");
    for (const Transfer& each : transfers) {
      if (!each.copied || each.bytes == 0) continue;
      char* to = each.rank == rank_ ? inbox() : others_.at(each.rank);
      Stream(copies).copy(to + each.to, outbox() + each.from, each.bytes);
    }
    uses_network_ = std::any_of(transfers.begin(), transfers.end(), [](const Transfer& each) { return !each.copied; });
    if (!uses_network_) return;
    check(api.stream_follow(network, packed, 0), "sending data");
    device_->nccl->exchange(transfers, outbox(), inbox(), network, deadline);
  }

  void wait_for_copies() override {
    const Context::Scope scope(context_);
    Stream(device_->copies.get()).wait();
  }

  void wait_for_network(const Deadline& deadline) override {
    if (!uses_network_) return;
    const Context::Scope scope(context_);
    wait_until(kAlert, [&] {
      const int result = device_->api.stream_query(device_->network.get());
      if (result != kNotReady) check(result, "sending data");
      device_->nccl->check_health();
      if (result == kNotReady) deadline.check("NCCL");
      return result == 0;
    });
  }

  char* stage(size_t bytes) override {
    const Context::Scope scope(context_);
    device_->staged.grow(staged_bytes_ = bytes);
    return device_->staged.data();
  }

  const char* fetch(size_t first, size_t bytes) override {
    if (bytes == 0) return nullptr;
    const Context::Scope scope(context_);
    device_->fetched.grow(bytes);
    const Stream copies(device_->copies.get());
    copies.download(device_->fetched.data(), inbox() + first, bytes);
    copies.wait();
    return device_->fetched.data();
  }

 private:
  // See destroy_within().
  template <class Action>
  void if_reachable(Action action) noexcept {
    try {
      const Context::Scope scope(context_);
      action();
    } catch (const Error&) {
    }
  }

  int rank_;
  Context context_;
  std::unique_ptr<OnDevice> device_;
  std::map<int, char*> others_;
  int export_result_ = 0;
  size_t staged_bytes_ = 0;
  bool uses_network_ = false;  // in the latest exchange
};

}  // namespace

std::unique_ptr<Transport> make_gpu_transport(const Team& team, int gpu, const std::vector<std::string>& nccl_libraries,
                                              Seconds timeout) {
  std::unique_ptr<GpuTransport> transport;
  team.together([&] { transport = std::make_unique<GpuTransport>(team.rank, gpu); });
  if (!nccl_libraries.empty()) transport->start_network(team, nccl_libraries, timeout);
  return transport;
}

}  // namespace freshet::halo
