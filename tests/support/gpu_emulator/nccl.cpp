// Stands in for NCCL's non-blocking communicators and its sends and receives. A message is a file in the working
// folder.
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>

#include "streams.hpp"

namespace emulator {
namespace {

constexpr int kSystemError = 2, kRemoteError = 6, kInProgress = 7;
// For the fault "nccl-breaks". The probe and a few steps take fewer.
constexpr long kGroupsUntilBreak = 30;

struct UniqueId {
  char folder[128];
};

struct Config {
  Size size;
  unsigned magic, version;
  int blocking;
};

struct Communicator {
  std::filesystem::path folder;
  int rank, ranks;
  std::map<int, long> sent, received;
  long groups = 0;
  bool launched = true;  // the latest group; it takes one look at the state

  std::filesystem::path message(int from, int to, long number) const {
    return folder / (std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(number));
  }
  bool is_broken() const { return has_fault("nccl-breaks") && groups > kGroupsUntilBreak; }
};

// Sends come first, so that none waits behind a receive.
struct Group {
  Communicator* communicator = nullptr;
  Stream* stream = nullptr;
  Work sends, receives;
} group;

}  // namespace

extern "C" {

int ncclGetVersion(int* version) { return *version = has_fault("nccl-old") ? 21212 : 21803, 0; }
const char* ncclGetErrorString(int result) {
  return result == kRemoteError ? "remote process exited or there was a network error" : "unhandled system error";
}

int ncclGetUniqueId(UniqueId* id) {
  std::strcpy(id->folder, "emulated-nccl-XXXXXX");
  return mkdtemp(id->folder) ? 0 : kSystemError;
}

int ncclCommInitRankConfig(Communicator** communicator, int ranks, UniqueId id, int rank, const Config* config) {
  require(config->magic == 0xcafebeef && !config->blocking, "The communicator is not a non-blocking one.");
  if (has_fault("nccl-refused")) return kSystemError;
  *communicator = new Communicator{id.folder, rank, ranks};
  std::ofstream((*communicator)->folder / std::to_string(rank));
  return kInProgress;
}

int ncclCommGetAsyncError(Communicator* communicator, int* state) {
  *state = communicator->is_broken() ? kRemoteError : communicator->launched ? 0 : kInProgress;
  communicator->launched = true;
  for (int rank = 0; communicator->groups == 0 && rank < communicator->ranks; ++rank) {
    if (!exists(communicator->folder / std::to_string(rank))) *state = kInProgress;
  }
  return 0;
}

int ncclCommAbort(Communicator* communicator) { return delete communicator, 0; }

int ncclGroupStart() { return group = {}, 0; }

int ncclSend(const char* rows, Size bytes, int, int peer, Communicator* communicator, Stream* stream) {
  group.communicator = communicator, group.stream = stream;
  if (has_fault("nccl-mute")) return 0;
  group.sends.push_back([=, path = communicator->message(communicator->rank, peer, communicator->sent[peer]++)] {
    require_on_device(stream, rows, bytes);
    const std::string unfinished = path.string() + ".part";
    std::ofstream(unfinished, std::ios::binary).write(rows, bytes);
    std::filesystem::rename(unfinished, path);
  });
  return 0;
}

int ncclRecv(char* rows, Size bytes, int, int peer, Communicator* communicator, Stream* stream) {
  group.communicator = communicator, group.stream = stream;
  group.receives.push_back([=, path = communicator->message(peer, communicator->rank, communicator->received[peer]++)] {
    if (!exists(path)) return stall();
    require_on_device(stream, rows, bytes);
    require(file_size(path) == bytes, "A send and its receive differ in size.");
    std::ifstream(path, std::ios::binary).read(rows, bytes);
    remove(path);
  });
  return 0;
}

int ncclGroupEnd() {
  if (!group.communicator) return 0;
  ++group.communicator->groups;
  group.communicator->launched = false;
  for (const Work* works : {&group.sends, &group.receives}) {
    for (const auto& work : *works) enqueue(group.stream, work);
  }
  return kInProgress;
}
}

}  // namespace emulator
