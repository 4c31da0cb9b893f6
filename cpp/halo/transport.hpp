#pragma once

#include <memory>
#include <string>
#include <vector>

#include "halo/team.hpp"
#include "halo/waiting.hpp"

namespace freshet::halo {

// What goes to one neighbour in an exchange, and what comes from it. Places are bytes from the start of a box.
struct Transfer {
  int rank;
  bool copied;  // straight into the neighbour's inbox, at `to`; otherwise it goes over the network
  size_t from, bytes, to;
  size_t arrives_at, arriving_bytes;
};

// An outbox and an inbox on one device, and the means to move bytes from one rank's outbox to another's inbox.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual bool on_gpu() const = 0;
  // Replaces both boxes. Returns the address by which ranks on this node open the inbox.
  virtual std::string allocate(size_t outbox_bytes, size_t inbox_bytes) = 0;
  virtual void open(int rank, const std::string& address) = 0;
  // No more ranks will open the inbox.
  virtual void seal() {}
  // Closes the other ranks' inboxes.
  virtual void close() noexcept = 0;
  // Ends what is under way on the network, for good.
  virtual void hang_up() noexcept {}
  // In place of freeing an inbox that another rank may have open.
  virtual void leak_inbox() noexcept {}

  virtual char* outbox() const = 0;
  virtual char* inbox() const = 0;
  // Starts once the work on a GPU's `stream` has filled the outbox. With no stream, it sends what stage() has given.
  virtual void send(const std::vector<Transfer>& transfers, void* stream, const Deadline& deadline) = 0;
  // Until this rank's copies are in its neighbours' inboxes.
  virtual void wait_for_copies() {}
  // Until all of this rank's transfers over the network have ended.
  virtual void wait_for_network(const Deadline&) {}

  // For rows on the host: where to write the start of the outbox, and where to read a part of the inbox.
  virtual char* stage(size_t) { return outbox(); }
  virtual const char* fetch(size_t first, size_t) { return inbox() + first; }
};

std::unique_ptr<Transport> make_host_transport();
// Collective. Without `nccl_libraries` it has no network. Throws RouteFailure.
std::unique_ptr<Transport> make_gpu_transport(const Team& team, int gpu, const std::vector<std::string>& nccl_libraries,
                                              Seconds timeout);

}  // namespace freshet::halo
