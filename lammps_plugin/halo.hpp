#pragma once

#include <map>
#include <optional>
#include <vector>

#include "direct_route.hpp"
#include "ghosts.hpp"

namespace LAMMPS_NS {
class Comm;
class Pair;
}  // namespace LAMMPS_NS

namespace freshet_lammps {

// Moves rows of features and adjoints between ranks: by a direct route if the core finds one, and otherwise inside the
// messages that LAMMPS sends for its ghosts.
//
// LAMMPS hands an atom on from rank to rank, and may deliver it several times as periodic images. There a row travels
// only to an atom's original, which arrives before its other images, and only if that rank or a later one needs it.
class Halo {
 public:
  // The most that one ghost adds to a message, in doubles. Wider rows go in pieces.
  static constexpr int kDoublesPerGhost = 256;

  // The widest result of an atom: its centroid virial.
  static constexpr int kDoublesPerResult = 9;

  explicit Halo(LAMMPS_NS::Pair* pair) : pair_(pair) {}

  // Whether there may be anything to exchange. It is known before any collective call.
  static bool may_exchange(const LAMMPS_NS::Comm& comm);
  // Collective, and comes first.
  const HaloSettings& settings(LAMMPS_NS::Comm* comm);
  bool exchanges() const;

  // After LAMMPS has rebuilt its ghosts.
  void set_points(LAMMPS_NS::Comm* comm, const Points& points);
  // Collective, after that and whenever the engines change: chooses the route, and tells each rank which of its atoms
  // are needed. The answer ignores types, so that it survives a change of type, which a rank can't know of unless it
  // holds that atom. A fall-back on GPUs adds to `warnings`.
  void connect(const std::vector<freshet_engine*>& engines, std::vector<std::string>& warnings);
  bool is_connected() const { return is_connected_; }
  // See freshet_halo_state.
  bool is_broken() const { return direct_ && direct_->state().broken; }
  // For the log. Empty if the models exchange nothing.
  std::string route_name() const;
  // With the engines, since other ones may have other routes.
  void forget_route() { direct_.reset(); }
  // Gives a row to each routed atom that is not of a NULL type, and returns the exports. Both ends of a message know
  // the types, so this needs no communication.
  const std::vector<int32_t>& assign_rows(const std::vector<char>& is_null);
  // Collective: see freshet_exchange. Returns the bytes that this rank has sent.
  size_t exchange(freshet_direction direction, void* rows, int width, bool float64);
  // Collective: adds each ghost's `width` values to its owner's, as LAMMPS does only with `newton on`.
  void sum_into_owners(double* values, int width);

  // LAMMPS's callbacks. It names a message by its `list` of atoms at one end and its `first` ghost at the other.
  int pack_forward(int count, const int* list, double* buffer);
  void unpack_forward(int count, int first, const double* buffer);
  int pack_reverse(int count, int first, double* buffer);
  void unpack_reverse(int count, const int* list, const double* buffer);

 private:
  struct Message {
    std::vector<int> points, rows;
  };

  std::vector<Neighbour> find_neighbours();
  void find_relays();
  bool is_direct() const;
  char* piece(int row);
  int pack(const Message& message, double* buffer);
  template <class Real>
  void add(const Message& message, const double* buffer);

  LAMMPS_NS::Pair* pair_;
  LAMMPS_NS::Comm* comm_ = nullptr;
  const Points* points_ = nullptr;

  std::optional<HaloSettings> settings_;
  std::unique_ptr<DirectRoute> direct_;
  bool is_connected_ = false;
  size_t direct_rows_[2] = {};         // that this rank sends in each direction
  std::vector<Ranks::Letter> owners_;  // of each point: its rank, and its index there

  // What LAMMPS's messages hold.
  enum class Payload { kRows, kOwners, kRoutes, kResults } payload_ = Payload::kRows;
  double* results_ = nullptr;
  size_t result_width_ = 0;

  std::vector<char> routed_;
  std::map<const int*, Message> outgoing_;
  std::map<int, Message> incoming_;

  // Rows are numbered: exports, imports, and then relays, the ghosts that this rank only hands on.
  std::vector<int32_t> exports_;
  int core_rows_ = 0, relays_ = 0;

  // The piece of the rows that is under way.
  char* piece_start_ = nullptr;
  size_t row_size_ = 0, piece_size_ = 0, bytes_sent_ = 0;
  bool float64_ = false;
  std::vector<char> relayed_;
};

}  // namespace freshet_lammps
