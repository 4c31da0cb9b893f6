#pragma once

#include "halo/transport.hpp"

namespace freshet::halo {

struct NcclApi;

// A communicator over all ranks. It is non-blocking, so that every wait can end. The GPU's context must be current.
class Nccl {
 public:
  // Collective. Opens the first of the libraries that exists. Throws RouteFailure.
  Nccl(const Team& team, const std::vector<std::string>& libraries, Seconds timeout);
  Nccl(const Nccl&) = delete;
  ~Nccl();

  // Queues the transfers that are not copied.
  void exchange(const std::vector<Transfer>& transfers, const char* outbox, char* inbox, void* stream,
                const Deadline& deadline);
  // Throws if the network has failed.
  void check_health() const;

 private:
  Nccl() = default;
  void check(int result) const;
  void wait_until_ready(const Deadline& deadline) const;

  std::shared_ptr<const NcclApi> api_;
  void* communicator_ = nullptr;
};

}  // namespace freshet::halo
