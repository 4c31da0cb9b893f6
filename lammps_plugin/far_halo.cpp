#include "far_halo.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <tuple>

#include "atom.h"
#include "comm.h"
#include "domain.h"
#include "ranks.hpp"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;
using Vector = std::array<double, 3>;

// In fractions of the box's edges.
struct Bounds {
  Vector middle, half;
};

class Box {
 public:
  explicit Box(const Domain& domain) : triclinic_(domain.triclinic) {
    const double tilted = triclinic_ ? 1 : 0, *h = domain.h, *inverse = domain.h_inv;  // in Voigt order
    edges = {{{h[0], 0, 0}, {tilted * h[5], h[1], 0}, {tilted * h[4], tilted * h[3], h[2]}}};
    normals_ = {{{inverse[0], tilted * inverse[5], tilted * inverse[4]},
                 {0, inverse[1], tilted * inverse[3]},
                 {0, 0, inverse[2]}}};
    for (int k = 0; k < 3; ++k) {
      // In two dimensions z is called periodic, but has no images.
      periodic[k] = domain.periodicity[k] && k < domain.dimension;
      heights_[k] = 1 / std::hypot(normals_[k][0], normals_[k][1], normals_[k][2]);
    }
  }

  Vector fractions(const double* x) const {
    Vector result;
    for (int k = 0; k < 3; ++k) result[k] = normals_[k][0] * x[0] + normals_[k][1] * x[1] + normals_[k][2] * x[2];
    return result;
  }

  // False only if no image of one comes this close to the other.
  bool may_reach(const Bounds& first, const Bounds& second, double reach) const {
    double squares = 0;
    for (int k = 0; k < 3; ++k) {
      double apart = std::abs(first.middle[k] - second.middle[k]);
      if (periodic[k] && apart > 0.5) apart = std::abs(apart - std::round(apart));
      const double gap = std::max(apart - first.half[k] - second.half[k], 0.0) * heights_[k];
      squares = triclinic_ ? std::max(squares, gap * gap) : squares + gap * gap;
    }
    return squares <= reach * reach;
  }

  std::array<Vector, 3> edges;
  bool periodic[3];

 private:
  bool triclinic_;
  std::array<Vector, 3> normals_;
  Vector heights_;
};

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

// The callback of Comm::rendezvous. Joins the packets in the order of the ranks.
int join_packets(int count, char* bytes, int& replies, int*&, char*&, void* joined) {
  std::vector<const Packet*> packets(count);
  for (int p = 0; p < count; ++p) packets[p] = reinterpret_cast<const Packet*>(bytes) + p;
  std::sort(packets.begin(), packets.end(), [](const Packet* a, const Packet* b) {
    return std::tie(a->sender, a->number) < std::tie(b->sender, b->number);
  });
  auto& values = *static_cast<std::vector<double>*>(joined);
  values.clear();
  for (const Packet* packet : packets) values.insert(values.end(), packet->values, packet->values + packet->count);
  replies = 0;
  return 0;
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
    if (!box.may_reach(own, theirs, reach)) continue;
    Route& route = routes_.emplace_back(Route{rank, {}});
    for (size_t i = 0; i < atoms.size(); ++i) {
      if (box.may_reach({atoms[i], {}}, theirs, reach)) route.atoms.push_back(int(i));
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
  constexpr int kPointToPoint = 0, kUnordered = 0;
  char* no_replies = nullptr;
  comm_->rendezvous(kPointToPoint, int(count), reinterpret_cast<char*>(packets.data()), sizeof(Packet), kUnordered,
                    receivers.data(), join_packets, kUnordered, no_replies, 0, &received_);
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
  const Box box(*lammps.domain);
  for (int k = 0; k < 3; ++k) {
    std::copy_n(box.edges[k].begin(), 3, structure.cell[k]);
    structure.periodic[k] = box.periodic[k];
  }
  return structure;
}

void FarHalo::broadcast(double* values) {
  const std::vector<double>& others = exchange<1>([&](int i, double* value) { *value = values[i]; });
  std::copy(others.begin(), others.end(), values + owned_);
}

}  // namespace freshet_lammps
