#include "halo.hpp"

#include <algorithm>
#include <cstring>

#include "comm.h"
#include "folders.hpp"
#include "pair.h"
#include "refusal.hpp"

namespace freshet_lammps {
namespace {

int doubles_for(size_t bytes) { return int((bytes + sizeof(double) - 1) / sizeof(double)); }

}  // namespace

bool Halo::may_exchange(const LAMMPS_NS::Comm& comm) {
  return comm.nprocs > 1 || !environment(HaloSettings::kVariable).empty();
}

const HaloSettings& Halo::settings(LAMMPS_NS::Comm* comm) {
  if (!settings_) settings_ = pair_->comm_forward > 0 ? HaloSettings::from_environment(Ranks(comm)) : HaloSettings();
  return *settings_;
}

bool Halo::exchanges() const { return comm_->nprocs > 1 || settings_->sends_images; }

void Halo::set_points(LAMMPS_NS::Comm* comm, const Points& points) {
  comm_ = comm;
  points_ = &points;
  is_connected_ = false;
}

void Halo::connect(const std::vector<freshet_engine*>& engines, std::vector<std::string>& warnings) {
  is_connected_ = false;
  outgoing_.clear();
  incoming_.clear();
  routed_.assign(points_->count(), false);
  if (exchanges()) {
    for (int p = points_->owned; p < points_->count(); ++p) {
      routed_[p] = points_->in_reach[p] && points_->originals[p] == p;
    }
    const Ranks ranks(comm_);
    if (!direct_) direct_ = std::make_unique<DirectRoute>(ranks, *settings_);
    // Once there is no direct route, none is sought again.
    if (direct_->state().route != FRESHET_ROUTE_CALLBACK) {
      const size_t told = std::strlen(direct_->state().trouble);
      const std::vector<Neighbour> neighbours = find_neighbours();
      direct_->connect(ranks, engines, neighbours);
      // On CPUs, the route makes little difference.
      const bool on_gpu = std::strncmp(freshet_engine_inspect(engines[0]).description, "cuda", 4) == 0;
      if (const char* trouble = direct_->state().trouble + told; on_gpu && *trouble) {
        warnings.push_back(text(trouble + (told > 0), " They go through ", route_name(), " instead, which is slower."));
      }
      direct_rows_[FRESHET_FEATURES] = direct_rows_[FRESHET_ADJOINTS] = 0;
      for (size_t n = 0; is_direct() && n < neighbours.size(); ++n) {
        for (const int p : neighbours[n].exports) routed_[p] = true;
        direct_rows_[FRESHET_FEATURES] += neighbours[n].exports.size();
        direct_rows_[FRESHET_ADJOINTS] += neighbours[n].imports.size();
      }
    }
    if (direct_->state().route == FRESHET_ROUTE_CALLBACK) find_relays();
  }
  is_connected_ = true;
}

bool Halo::is_direct() const { return direct_ && *direct_->state().description; }

std::string Halo::route_name() const {
  if (!direct_) return "";
  return direct_->state().route == FRESHET_ROUTE_CALLBACK ? "LAMMPS's own messages" : direct_->state().description;
}

// Ghosts learn their owners through LAMMPS's relay. Each rank then asks the owners for its imports, in its own order.
std::vector<Neighbour> Halo::find_neighbours() {
  const Ranks ranks(comm_);
  owners_.resize(points_->count());
  for (int p = 0; p < points_->owned; ++p) owners_[p] = {ranks.me(), p};
  payload_ = Payload::kOwners;
  comm_->forward_comm(pair_);

  std::vector<Neighbour> neighbours;
  std::vector<int> index_of(ranks.count(), -1);
  const auto neighbour = [&](int rank) -> Neighbour& {
    if (index_of[rank] < 0) {
      index_of[rank] = int(neighbours.size());
      neighbours.push_back({rank, {}, {}});
    }
    return neighbours[index_of[rank]];
  };
  std::vector<Ranks::Letter> requests;
  for (int p = points_->owned; p < points_->count(); ++p) {
    if (!routed_[p]) continue;
    neighbour(owners_[p].rank).imports.push_back(p);
    requests.push_back(owners_[p]);
  }
  for (const auto& [rank, point] : ranks.deliver(std::move(requests))) neighbour(rank).exports.push_back(point);
  // The order in which requests arrive must not change that of the sums.
  std::sort(neighbours.begin(), neighbours.end(), [](const auto& a, const auto& b) { return a.rank < b.rank; });
  return neighbours;
}

void Halo::find_relays() {
  payload_ = Payload::kRoutes;
  comm_->reverse_comm(pair_);
}

const std::vector<int32_t>& Halo::assign_rows(const std::vector<char>& is_null) {
  const Points& points = *points_;
  std::vector<int> row_of(points.count(), -1);
  exports_.clear();
  core_rows_ = relays_ = 0;
  for (int p = 0; p < points.count(); ++p) {
    if (!routed_[p] || is_null[p] || !points.in_reach[p]) continue;
    row_of[p] = core_rows_++;
    if (p < points.owned) exports_.push_back(p);
  }
  for (int p = points.owned; p < points.count(); ++p) {
    if (routed_[p] && !is_null[p] && !points.in_reach[p]) row_of[p] = core_rows_ + relays_++;
  }
  const auto look_up = [&](Message& message) {
    message.rows.clear();
    for (const int p : message.points) {
      if (!is_null[p]) message.rows.push_back(row_of[p]);
    }
  };
  for (auto& entry : outgoing_) look_up(entry.second);
  for (auto& entry : incoming_) look_up(entry.second);
  return exports_;
}

size_t Halo::exchange(freshet_direction direction, void* rows, int width, bool float64) {
  constexpr size_t kLargestPiece = kDoublesPerGhost * sizeof(double);
  payload_ = Payload::kRows;
  float64_ = float64;
  row_size_ = width * (float64 ? sizeof(double) : sizeof(float));
  if (is_direct()) return direct_rows_[direction] * row_size_;
  bytes_sent_ = 0;
  for (size_t offset = 0; offset < row_size_; offset += kLargestPiece) {
    piece_start_ = rows ? static_cast<char*>(rows) + offset : nullptr;
    piece_size_ = std::min(kLargestPiece, row_size_ - offset);
    relayed_.assign(relays_ * piece_size_, 0);
    if (direction == FRESHET_FEATURES) {
      comm_->forward_comm(pair_);
    } else {
      comm_->reverse_comm(pair_);
    }
  }
  return bytes_sent_;
}

void Halo::sum_into_owners(double* values, int width) {
  payload_ = Payload::kResults;
  results_ = values;
  result_width_ = width;
  comm_->reverse_comm(pair_);
}

char* Halo::piece(int row) {
  return row < core_rows_ ? piece_start_ + row * row_size_ : &relayed_[(row - core_rows_) * piece_size_];
}

int Halo::pack(const Message& message, double* buffer) {
  char* next = reinterpret_cast<char*>(buffer);
  for (const int row : message.rows) next = std::copy_n(piece(row), piece_size_, next);
  const size_t size = message.rows.size() * piece_size_;
  bytes_sent_ += size;
  return doubles_for(size);
}

template <class Real>
void Halo::add(const Message& message, const double* buffer) {
  const size_t width = piece_size_ / sizeof(Real);
  const char* next = reinterpret_cast<const char*>(buffer);
  for (const int row : message.rows) {
    Real* sums = reinterpret_cast<Real*>(piece(row));
    for (size_t k = 0; k < width; ++k, next += sizeof(Real)) {
      Real term;
      std::memcpy(&term, next, sizeof term);
      sums[k] += term;
    }
  }
}

// An empty message is skipped everywhere: it has the same first ghost as the next one.

int Halo::pack_forward(int count, const int* list, double* buffer) {
  if (payload_ == Payload::kOwners) {
    static_assert(sizeof(Ranks::Letter) == sizeof(double));
    for (int i = 0; i < count; ++i) std::memcpy(buffer + i, &owners_[list[i]], sizeof(double));
    return count;
  }
  return count == 0 ? 0 : pack(outgoing_.at(list), buffer);
}

void Halo::unpack_forward(int count, int first, const double* buffer) {
  if (count == 0) return;
  if (payload_ == Payload::kOwners) {
    std::memcpy(&owners_[first], buffer, count * sizeof(double));
    return;
  }
  const char* next = reinterpret_cast<const char*>(buffer);
  for (const int row : incoming_.at(first).rows) {
    std::memcpy(piece(row), next, piece_size_);
    next += piece_size_;
  }
}

int Halo::pack_reverse(int count, int first, double* buffer) {
  if (count == 0) return 0;
  if (payload_ == Payload::kRows) return pack(incoming_.at(first), buffer);
  if (payload_ == Payload::kResults) {
    std::copy_n(results_ + first * result_width_, count * result_width_, buffer);
    return int(count * result_width_);
  }
  Message& message = incoming_[first];
  for (int p = first; p < first + count; ++p) {
    if (routed_[p]) message.points.push_back(p);
  }
  std::memcpy(buffer, &routed_[first], count);
  return doubles_for(count);
}

void Halo::unpack_reverse(int count, const int* list, const double* buffer) {
  if (count == 0) return;
  if (payload_ == Payload::kRows) {
    return float64_ ? add<double>(outgoing_.at(list), buffer) : add<float>(outgoing_.at(list), buffer);
  }
  if (payload_ == Payload::kResults) {
    for (int i = 0; i < count; ++i) {
      for (size_t k = 0; k < result_width_; ++k) results_[list[i] * result_width_ + k] += *buffer++;
    }
    return;
  }
  Message& message = outgoing_[list];
  const char* needed = reinterpret_cast<const char*>(buffer);
  for (int i = 0; i < count; ++i) {
    if (!needed[i]) continue;
    message.points.push_back(points_->originals[list[i]]);
    routed_[message.points.back()] = true;
  }
}

}  // namespace freshet_lammps
