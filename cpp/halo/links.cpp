#include "halo/links.hpp"

#include <algorithm>
#include <atomic>

namespace freshet::halo {
namespace {

// The launcher has this long to end the job with the failed rank's own message.
constexpr Seconds kTimeToAbort{5};
constexpr Seconds kTimeToClose{5}, kBetweenSignsOfLife{0.1};
// A GPU's rank has a core to spare, and short steps. CPU ranks may outnumber the cores.
constexpr Seconds kGpuAlert{0.05}, kCpuAlert{0.0002};
constexpr size_t kProbeRowBytes = 256, kBoxAlignment = 256;

uint32_t pattern(int sender, int receiver, uint64_t exchange, size_t word) {
  const uint64_t key = (uint64_t(sender) << 44) + (uint64_t(receiver) << 24) + exchange * 0x632be59bd9b4e019 + word;
  return uint32_t(key * 0x9e3779b97f4a7c15 >> 32);
}

}  // namespace

// It is followed by a Link for each place on the node, which tells that rank where its rows belong.
struct alignas(64) Links::Board {
  std::atomic<uint64_t> delivered;
  size_t capacity;

  static_assert(std::atomic<uint64_t>::is_always_lock_free);
  Link* links() { return reinterpret_cast<Link*>(this + 1); }
};

Links::Links(const Team& team, std::unique_ptr<Transport> transport, std::vector<int> places, Seconds timeout)
    : team_(team), transport_(std::move(transport)), places_(std::move(places)), timeout_(timeout) {}

// CUDA does not allow freeing memory that another process has open. A rank drops its board once it has closed all.
Links::~Links() {
  transport_->hang_up();
  transport_->close();
  board_.reset();
  if (!on_gpu()) return;
  const Deadline deadline(kTimeToClose);
  for (const auto& entry : boards_) {
    wait_until(kCpuAlert, [&] { return entry.second.is_abandoned() || deadline.has_passed(); });
    if (!entry.second.is_abandoned()) transport_->leak_inbox();
  }
}

Links::Board& Links::board_of(int rank) const { return *reinterpret_cast<Board*>(boards_.at(rank).data()); }

size_t Links::rows(Side side) const {
  return links_.empty() ? 0 : links_.back().first[side] + links_.back().rows[side];
}

void Links::connect(std::vector<Link> links, size_t row_bytes) {
  finish();
  exchange_is_open_ = false;
  links_ = std::move(links);
  // Ranks agree on the count again, even if one has left an evaluation early.
  exchanges_ = ((exchanges_ >> 32) + 1) << 32;
  const size_t bytes = std::max<size_t>({rows(kExports), rows(kImports), 1}) * row_bytes;
  bool outgrown = bytes > capacity_;
  for (const Link& link : links_) outgrown |= known_.insert(link.rank).second;
  post_links();
  if (!team_.any(outgrown)) return;

  rebuild(bytes > capacity_ ? (bytes + bytes / 4 + kBoxAlignment) / kBoxAlignment * kBoxAlignment : capacity_);
  team_.together([&] {
    try {
      deadline_ = Deadline(timeout_);
      for (const freshet_direction direction : {FRESHET_FEATURES, FRESHET_ADJOINTS}) {
        probe(direction, std::min(row_bytes, kProbeRowBytes));
      }
      deadline_ = {};
    } catch (...) {
      // The neighbours on this node then stop waiting.
      shut();
      throw;
    }
  });
}

// No neighbour reads the board meanwhile: each has sent the rows of the last exchange.
void Links::post_links() {
  if (!board_) return;
  Board& board = *reinterpret_cast<Board*>(board_->data());
  board.capacity = capacity_;
  for (const int rank : known_) {
    if (places_[rank] >= 0) board.links()[places_[rank]] = {};
  }
  for (const Link& link : links_) {
    if (places_[link.rank] >= 0) board.links()[places_[link.rank]] = link;
  }
}

void Links::close() {
  transport_->close();
  boards_.clear();
  board_.reset();
}

void Links::shut() {
  // Closing may wait for the device, and so for a transfer that is stuck.
  transport_->hang_up();
  close();
}

void Links::rebuild(size_t bytes) {
  close();
  team_.barrier();
  std::string address;
  team_.together([&] {
    address = transport_->allocate(bytes, 2 * bytes);
    capacity_ = bytes;
    const size_t places = 1 + *std::max_element(places_.begin(), places_.end());
    if (places == 0) return address.clear();
    address = board_.emplace(sizeof(Board) + places * sizeof(Link)).name() + '\n' + address;
    post_links();
  });
  const std::vector<std::string> addresses = team_.gather(address);
  team_.together([&] {
    for (const int rank : known_) {
      if (places_[rank] < 0) continue;
      const size_t end = addresses[rank].find('\n');
      boards_.try_emplace(rank, addresses[rank].substr(0, end));
      transport_->open(rank, addresses[rank].substr(end + 1));
    }
  });
  if (board_) board_->unlink();
  transport_->seal();
}

void Links::probe(freshet_direction direction, size_t row_bytes) {
  const size_t words = row_bytes / sizeof(uint32_t);
  const Side out = sending_side(direction), in = receiving_side(direction);
  auto* sent = reinterpret_cast<uint32_t*>(host_outbox(direction, words * sizeof(uint32_t)));
  for (const Link& link : links_) {
    for (size_t i = 0; i < link.rows[out] * words; ++i) *sent++ = pattern(team_.rank, link.rank, exchanges_, i);
  }
  send(nullptr);
  const auto* received = reinterpret_cast<const uint32_t*>(host_inbox());
  for (const Link& link : links_) {
    for (size_t i = 0; i < link.rows[in] * words; ++i) {
      if (*received++ == pattern(link.rank, team_.rank, exchanges_, i)) continue;
      fail(FRESHET_BAD_DEVICE, "A known pattern from rank ", link.rank, " arrived damaged. Have the link checked; ",
           "between GPUs, an IOMMU or PCIe ACS is the usual cause.");
    }
  }
}

char* Links::device_outbox(freshet_direction direction, size_t row_bytes) {
  finish();
  exchange_is_open_ = true;
  if (std::max(rows(kExports), rows(kImports)) * row_bytes > capacity_) {
    fail(FRESHET_BAD_ARGUMENT, "The rows are too wide for the halo. Give this engine to freshet_halo_connect.");
  }
  direction_ = direction;
  row_bytes_ = row_bytes;
  ++exchanges_;
  return transport_->outbox();
}

char* Links::host_outbox(freshet_direction direction, size_t row_bytes) {
  device_outbox(direction, row_bytes);
  return transport_->stage(rows(sending_side(direction)) * row_bytes);
}

void Links::send(void* stream) {
  const Side out = sending_side(direction_), in = receiving_side(direction_);
  transfers_.clear();
  for (const Link& link : links_) {
    const bool copied = places_[link.rank] >= 0;
    size_t to = 0;
    if (copied) {
      Board& board = board_of(link.rank);
      const Link& theirs = board.links()[places_[team_.rank]];
      if (theirs.rows[in] != link.rows[out] || theirs.rows[out] != link.rows[in]) {
        fail(FRESHET_BAD_ARGUMENT, "Ranks ", team_.rank, " and ", link.rank,
             " disagree on the points that they share.");
      }
      to = half(board.capacity) + theirs.first[in] * row_bytes_;
    }
    transfers_.push_back({link.rank, copied, link.first[out] * row_bytes_, link.rows[out] * row_bytes_, to,
                          half(capacity_) + link.first[in] * row_bytes_, link.rows[in] * row_bytes_});
  }
  transport_->send(transfers_, stream, deadline_);
  under_way_ = true;
}

void Links::announce() {
  transport_->wait_for_copies();
  if (board_) reinterpret_cast<Board*>(board_->data())->delivered.store(exchanges_, std::memory_order_release);
}

void Links::finish() {
  if (!under_way_) return;
  under_way_ = false;
  announce();
  transport_->wait_for_network(deadline_);
  for (const Link& link : links_) {
    if (places_[link.rank] >= 0) wait_for(link.rank);
  }
  exchange_is_open_ = false;
}

void Links::wait_for(int rank) const {
  const std::atomic<uint64_t>& delivered = board_of(rank).delivered;
  Clock::time_point alive = Clock::now();
  wait_until(on_gpu() ? kGpuAlert : kCpuAlert, [&] {
    if (delivered.load(std::memory_order_acquire) >= exchanges_) return true;
    const Clock::time_point now = Clock::now();
    if (now - alive < kBetweenSignsOfLife) return false;
    deadline_.check("Rank ", rank);
    if (!boards_.at(rank).is_abandoned()) {
      alive = now;
    } else if (deadline_.is_set() || now - alive > kTimeToAbort) {
      throw Silence("Rank ", rank, " has stopped, and no longer sends its rows. Look for its own message.");
    }
    return false;
  });
}

const char* Links::device_inbox() {
  finish();
  return transport_->inbox() + half(capacity_);
}

const char* Links::host_inbox() {
  finish();
  return transport_->fetch(half(capacity_), rows(receiving_side(direction_)) * row_bytes_);
}

void Links::release_neighbours() noexcept {
  if (!under_way_) return;
  try {
    announce();
    exchange_is_open_ = false;
  } catch (const std::exception&) {
    // The device has failed, and the caller reports that.
  }
}

}  // namespace freshet::halo
