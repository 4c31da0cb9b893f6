// Copies between ranks of one node, through the host's shared memory.
#include <algorithm>
#include <map>

#include "halo/shared_memory.hpp"
#include "halo/transport.hpp"

namespace freshet::halo {
namespace {

class HostTransport final : public Transport {
 public:
  bool on_gpu() const override { return false; }

  std::string allocate(size_t outbox_bytes, size_t inbox_bytes) override {
    outbox_ = std::make_unique<char[]>(outbox_bytes);
    return inbox_.emplace(inbox_bytes).name();
  }
  void open(int rank, const std::string& address) override { others_.try_emplace(rank, address); }
  void seal() override { inbox_->unlink(); }
  void close() noexcept override { others_.clear(); }

  char* outbox() const override { return outbox_.get(); }
  char* inbox() const override { return inbox_->data(); }
  void send(const std::vector<Transfer>& transfers, void*, const Deadline&) override {
    for (const Transfer& transfer : transfers) {
      std::copy_n(outbox() + transfer.from, transfer.bytes, others_.at(transfer.rank).data() + transfer.to);
    }
  }

 private:
  std::unique_ptr<char[]> outbox_;
  std::optional<SharedMemory> inbox_;
  std::map<int, SharedMemory> others_;
};

}  // namespace

std::unique_ptr<Transport> make_host_transport() { return std::make_unique<HostTransport>(); }

}  // namespace freshet::halo
