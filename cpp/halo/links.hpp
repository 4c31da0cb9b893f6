#pragma once

#include <map>
#include <set>

#include "halo/shared_memory.hpp"
#include "halo/transport.hpp"

namespace freshet::halo {

// Features leave from the exports' side and arrive on the imports'; adjoints go the other way.
enum Side { kExports, kImports };
inline Side sending_side(freshet_direction direction) { return direction == FRESHET_FEATURES ? kExports : kImports; }
inline Side receiving_side(freshet_direction direction) { return Side(1 - sending_side(direction)); }

// A neighbour's rows on each side. A box holds one side's rows of all neighbours.
struct Link {
  int rank;
  size_t first[2], rows[2];
};

// The exchanges of one rank with its neighbours, over one transport.
//
// Each rank has a board in shared memory, on which it counts the exchanges whose copies have arrived. The host waits on
// those counts while the GPU works on, so nothing on a GPU ever waits for a rank of its node. Exchanges use the two
// halves of an inbox in turn. A half is free again by then: its owner reads it before it sends its next rows, and a
// rank waits for every neighbour in each exchange, even for one that has nothing to send.
class Links {
 public:
  // `places` has an entry for each rank: its index among those that this one copies to, or -1 for the network.
  Links(const Team& team, std::unique_ptr<Transport> transport, std::vector<int> places, Seconds timeout);
  Links(const Links&) = delete;
  ~Links();

  // Collective. Makes room and probes, if a rank needs more room or has a new neighbour. Throws RouteFailure.
  void connect(std::vector<Link> links, size_t row_bytes);
  // Ends all links. Once all ranks have, each can free its inbox.
  void shut();
  bool on_gpu() const { return transport_->on_gpu(); }

  // An exchange is one of the first two, which give the place for its rows, then send(), and then the matching one of
  // the last two. See Transport::send for `stream`.
  char* device_outbox(freshet_direction direction, size_t row_bytes);
  char* host_outbox(freshet_direction direction, size_t row_bytes);
  void send(void* stream);
  const char* device_inbox();
  const char* host_inbox();
  // After a failure between send() and the inbox, lets the neighbours end their exchange.
  void release_neighbours() noexcept;
  // After a failure: whether an exchange has begun that the neighbours may be unable to end.
  bool is_broken() const { return exchange_is_open_; }

 private:
  struct Board;
  Board& board_of(int rank) const;
  size_t rows(Side side) const;
  size_t half(size_t capacity) const { return exchanges_ % 2 * capacity; }
  void post_links();
  void rebuild(size_t bytes);
  void close();
  void probe(freshet_direction direction, size_t row_bytes);
  void announce();
  void finish();
  void wait_for(int rank) const;

  const Team& team_;
  std::unique_ptr<Transport> transport_;
  std::vector<int> places_;
  Seconds timeout_;

  std::vector<Link> links_;
  std::set<int> known_;  // every rank that has been a neighbour
  size_t capacity_ = 0;  // the bytes of the outbox, and of half the inbox
  std::optional<SharedMemory> board_;
  std::map<int, SharedMemory> boards_;

  uint64_t exchanges_ = 0;
  Deadline deadline_;
  freshet_direction direction_ = FRESHET_FEATURES;
  size_t row_bytes_ = 0;
  bool exchange_is_open_ = false;  // from the outbox on
  bool under_way_ = false;         // from send() on
  std::vector<Transfer> transfers_;
};

}  // namespace freshet::halo
