#include "far_halo.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <tuple>

#include "atom.h"
#include "box.hpp"
#include "comm.h"
#include "ranks.hpp"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

// In fractions of the box's edges.
struct Bounds {
  Vector middle, half;
};

// False only if no image of one comes this close to the other.
bool may_reach(const Box& box, const Bounds& first, const Bounds& second, double reach) {
  double squares = 0;
  for (int k = 0; k < 3; ++k) {
    double apart = std::abs(first.middle[k] - second.middle[k]);
    if (box.periodic[k] && apart > 0.5) apart = std::abs(apart - std::round(apart));
    const double gap = std::max(apart - first.half[k] - second.half[k], 0.0) * box.heights[k];
    squares = box.triclinic ? std::max(squares, gap * gap) : squares + gap * gap;
  }
  return squares <= reach * reach;
}

Bounds bounds_of(const std::vector<Vector>& points) {
  Bounds bounds;
  for (int k = 0; k < 3; ++k) {
    const auto [low, high] = std::minmax_element(points.begin(), points.end(),
                                                 [k](const Vector& a, const Vector& b) { return a[k] < b[k]; });
    bounds.middle[k] = ((*high)[k] + (*low)[k]) / 2;
    bounds.half[k] = ((*high)[k] - (*low)[k]) / 2;
  }
  return bounds;
}

// LAMMPS delivers items of one size, in any order, and at a cost for each. So a message goes in large pieces.
struct Packet {
  static constexpr int kValues = 512;
  int sender, number, count;
  double values[kValues];
};

// In the order of the ranks.
void join_packets(const char* bytes, int count, std::vector<double>& values) {
  std::vector<const Packet*> packets(count);
  for (int p = 0; p < count; ++p) packets[p] = reinterpret_cast<const Packet*>(bytes) + p;
  std::sort(packets.begin(), packets.end(), [](const Packet* a, const Packet* b) {
    return std::tie(a->sender, a->number) < std::tie(b->sender, b->number);
  });
  values.clear();
  for (const Packet* packet : packets) values.insert(values.end(), packet->values, packet->values + packet->count);
}

}  // namespace

void FarHalo::find_routes(const LAMMPS& lammps, double reach) {
  comm_ = lammps.comm;
  routes_.clear();
  if (comm_->nprocs == 1) return;
  const Box box(*lammps.domain);
  std::vector<Vector> atoms(lammps.atom->nlocal);
  for (size_t i = 0; i < atoms.size(); ++i) atoms[i] = box.fractions(lammps.atom->x[i]);
  const Bounds own = atoms.empty() ? Bounds{} : bounds_of(atoms);
  const std::vector<std::string> all =
      Ranks(comm_).gather({reinterpret_cast<const char*>(&own), atoms.empty() ? 0 : sizeof own});
  for (int rank = 0; rank < comm_->nprocs; ++rank) {
    if (rank == comm_->me || all[rank].empty()) continue;
    Bounds theirs;
    std::memcpy(&theirs, all[rank].data(), sizeof theirs);
    if (!may_reach(box, own, theirs, reach)) continue;
    Route& route = routes_.emplace_back(Route{rank, {}});
    for (size_t i = 0; i < atoms.size(); ++i) {
      if (may_reach(box, {atoms[i], {}}, theirs, reach)) route.atoms.push_back(int(i));
    }
  }
}

// `pack(atom, values)` writes `Width` values of an owned atom. Returns those of the others.
template <int Width, class Pack>
const std::vector<double>& FarHalo::exchange(Pack pack) {
  constexpr size_t kAtoms = Packet::kValues / Width;
  size_t count = 0;
  for (const Route& route : routes_) count += (route.atoms.size() + kAtoms - 1) / kAtoms;
  std::vector<Packet> packets;
  std::vector<int> receivers;
  packets.reserve(count);
  for (const Route& route : routes_) {
    for (size_t first = 0; first < route.atoms.size(); first += kAtoms) {
      const size_t atoms = std::min(kAtoms, route.atoms.size() - first);
      Packet& packet = packets.emplace_back(Packet{comm_->me, int(first / kAtoms), int(atoms * Width), {}});
      for (size_t i = 0; i < atoms; ++i) pack(route.atoms[first + i], packet.values + i * Width);
      receivers.push_back(route.rank);
    }
    bytes_sent_ += route.atoms.size() * Width * sizeof(double);
  }
  Ranks(comm_).send(packets.data(), sizeof(Packet), std::move(receivers),
                    [&](const char* bytes, int arrived) { join_packets(bytes, arrived, received_); });
  return received_;
}

freshet_structure FarHalo::collect_atoms(const LAMMPS& lammps, const Exclusions& exclusions) {
  const Atom& atom = *lammps.atom;
  owned_ = atom.nlocal;
  bytes_sent_ = 0;
  numbers_.resize(owned_);
  positions_.resize(3 * owned_);
  for (size_t i = 0; i < owned_; ++i) {
    numbers_[i] = exclusions.element(int(i), atom.type[i]);
    std::copy_n(atom.x[i], 3, &positions_[3 * i]);
  }
  if (comm_->nprocs > 1) {
    const std::vector<double>& others =
        exchange<4>([&](int i, double* values) { *std::copy_n(atom.x[i], 3, values) = numbers_[i]; });
    for (auto other = others.begin(); other != others.end(); other += 4) {
      positions_.insert(positions_.end(), other, other + 3);
      numbers_.push_back(int32_t(other[3]));
    }
  }
  freshet_structure structure{};
  structure.atoms = int64_t(numbers_.size());
  structure.numbers = numbers_.data();
  structure.positions = positions_.data();
  Box(*lammps.domain).copy_to(structure);
  return structure;
}

void FarHalo::broadcast(double* values) {
  const std::vector<double>& others = exchange<1>([&](int i, double* value) { *value = values[i]; });
  std::copy(others.begin(), others.end(), values + owned_);
}

}  // namespace freshet_lammps
