// The part of NCCL's API that Freshet uses is declared here, so that building needs no NCCL.
#include "halo/nccl.hpp"

#include <algorithm>
#include <future>

#include "support/library.hpp"

namespace freshet::halo {
namespace {

// The first release with non-blocking communicators.
constexpr int kOldestVersion = 21400;
constexpr int kInProgress = 7, kBytes = 0;
constexpr Seconds kAlert{0.05}, kTimeToAbort{10};
constexpr const char* kHowToInstall =
    "Put libnccl.so.2 on LD_LIBRARY_PATH, or run `pip install --upgrade nvidia-nccl-cu12`.";

struct UniqueId {
  char bytes[128];
};

// The start of ncclConfig_t. Later releases give their further fields the defaults.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef, version = kOldestVersion;
  int blocking = 0;
};

std::string version_text(int version) { return text(version / 10000, ".", version / 100 % 100, ".", version % 100); }

}  // namespace

struct NcclApi {
  cuda::Library library;
  int version;
  const char* (*error_string)(int) = library["ncclGetErrorString"];
  int (*unique_id)(UniqueId*) = library["ncclGetUniqueId"];
  int (*start)(void**, int, UniqueId, int, Config*) = library["ncclCommInitRankConfig"];
  int (*state)(void*, int*) = library["ncclCommGetAsyncError"];
  int (*abort)(void*) = library["ncclCommAbort"];
  int (*group_start)() = library["ncclGroupStart"];
  int (*group_end)() = library["ncclGroupEnd"];
  int (*send)(const void*, size_t, int, int, void*, void*) = library["ncclSend"];
  int (*receive)(void*, size_t, int, int, void*, void*) = library["ncclRecv"];

  static NcclApi find(const std::vector<std::string>& paths) {
    const char* problem = "NCCL is not installed. ";
    for (const std::string& path : paths) {
      const cuda::Library library(path);
      if (!library) continue;
      int (*const get_version)(int*) = library["ncclGetVersion"];
      if (int version = 0; get_version(&version) == 0 && version >= kOldestVersion) return {library, version};
      problem = "NCCL is older than 2.14. ";
    }
    fail(FRESHET_BAD_DEVICE, problem, kHowToInstall);
  }
};

// It delegates, so that the destructor runs if it throws.
Nccl::Nccl(const Team& team, const std::vector<std::string>& libraries, Seconds timeout) : Nccl() {
  UniqueId id{};
  team.together([&] { api_ = std::make_shared<const NcclApi>(NcclApi::find(libraries)); });
  const std::string version = version_text(api_->version), first = team.gather(team.rank == 0 ? version : "")[0];
  team.together([&] {
    if (version != first) {
      fail(FRESHET_BAD_DEVICE, "NCCL is release ", version, ", and ", first, " on rank 0. Give all ranks the same.");
    }
    if (team.rank == 0) check(api_->unique_id(&id));
  });
  team.gather(std::string(id.bytes, team.rank == 0 ? sizeof id : 0))[0].copy(id.bytes, sizeof id);
  team.together([&] {
    Config config;
    check(api_->start(&communicator_, team.size, id, team.rank, &config));
    wait_until_ready(Deadline(timeout));
  });
}

// ncclCommDestroy would wait for the other ranks. Even an abort can get stuck on a broken network, so it has a thread.
Nccl::~Nccl() {
  if (!communicator_) return;
  std::packaged_task<int(void*)> task(api_->abort);
  const std::future<int> result = task.get_future();
  try {
    std::thread(std::move(task), communicator_).detach();
    result.wait_for(kTimeToAbort);
  } catch (const std::system_error&) {
    api_->abort(communicator_);
  }
}

void Nccl::check(int result) const {
  if (result == 0 || result == kInProgress) return;
  // NCCL's own text may end with advice in brackets.
  const std::string reason = api_->error_string(result);
  fail(FRESHET_BAD_DEVICE, "NCCL failed: ", reason.substr(0, reason.find(" (")),
       ". Give each rank a GPU of its own, and run with NCCL_DEBUG=WARN to see the cause.");
}

void Nccl::check_health() const {
  int state = 0;
  check(api_->state(communicator_, &state));
  check(state);
}

void Nccl::wait_until_ready(const Deadline& deadline) const {
  wait_until(kAlert, [&] {
    int state = 0;
    check(api_->state(communicator_, &state));
    check(state);
    if (state == kInProgress) deadline.check("NCCL");
    return state == 0;
  });
}

void Nccl::exchange(const std::vector<Transfer>& transfers, const char* outbox, char* inbox, void* stream,
                    const Deadline& deadline) {
  check(api_->group_start());
  int failure = 0;
  const auto note = [&](int result) { failure = failure || result == kInProgress ? failure : result; };
  for (const Transfer& each : transfers) {
    if (each.copied) continue;
    if (each.bytes > 0) note(api_->send(outbox + each.from, each.bytes, kBytes, each.rank, communicator_, stream));
    if (each.arriving_bytes > 0) {
      note(api_->receive(inbox + each.arrives_at, each.arriving_bytes, kBytes, each.rank, communicator_, stream));
    }
  }
  // A group is always ended: it belongs to the thread, not to the communicator.
  note(api_->group_end());
  check(failure);
  // Only then is the work on the stream.
  wait_until_ready(deadline);
}

}  // namespace freshet::halo
