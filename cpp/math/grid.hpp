// The neighbour search. Atoms are sorted into bins, and bins are hashed into buckets, so that empty space is free.
#pragma once

#include "math/cell.hpp"

namespace freshet {

constexpr int kMaxNeighbours = 4096;
constexpr int kMaxShift = 511;

struct Neighbour {
  int atom;
  unsigned image;  // the shift along each cell vector, plus kMaxShift, in ten bits each
};

constexpr unsigned kHomeImage = kMaxShift | kMaxShift << 10 | kMaxShift << 20;

// Sets the vector from a receiver to one of its neighbours, and returns its squared length.
FRESHET_INLINE double edge_vector(const Cell& cell, const double* positions, int receiver, Neighbour neighbour,
                                  double* vector) {
  double shift[3], square = 0;
  for (int k = 0; k < 3; ++k) shift[k] = int(neighbour.image >> 10 * k & 1023) - kMaxShift;
  for (int a = 0; a < 3; ++a) {
    vector[a] = (positions[3 * Offset(neighbour.atom) + a] - positions[3 * Offset(receiver) + a]) +
                (shift[0] * cell.row[0][a] + shift[1] * cell.row[1][a] + shift[2] * cell.row[2][a]);
    square += vector[a] * vector[a];
  }
  return square;
}

struct Bin {
  int along[3];
};

struct Grid {
  Cell cell;          // a direction that is not periodic has a vector of length `radius`, normal to the others
  Cell inverse;       // fractions = position * inverse
  Cell basis_change;  // `cell` is this times the user's cell
  int periodic[3];
  int bins[3];   // along one cell vector
  int range[3];  // how many bins to either side can hold a neighbour
  int buckets;   // a power of two
  int first_bucket;
  double radius;

  FRESHET_INLINE double fraction(const double* position, int k) const {
    return position[0] * inverse.row[0][k] + position[1] * inverse.row[1][k] + position[2] * inverse.row[2][k];
  }

  // Between the cell's two faces that vector k joins.
  FRESHET_INLINE double height(int k) const {
    const double normal[3] = {inverse.row[0][k], inverse.row[1][k], inverse.row[2][k]};
    return 1 / sqrt(dot(normal, normal));
  }

  // In which periodic image a bin lies, if bins are counted on past the cell's faces.
  FRESHET_INLINE int cells_away(int along, int k) const {
    return periodic[k] ? (along < 0 ? along - bins[k] + 1 : along) / bins[k] : 0;
  }

  // `position` is inside the cell along periodic directions, up to rounding.
  FRESHET_INLINE Bin bin_of(const double* position) const {
    Bin bin;
    for (int k = 0; k < 3; ++k) {
      const double lowest = periodic[k] ? 0 : -1e9, highest = periodic[k] ? bins[k] - 1 : 1e9;
      bin.along[k] = int(fmin(fmax(floor(fraction(position, k) * bins[k]), lowest), highest));
    }
    return bin;
  }

  FRESHET_INLINE int bucket_of(Bin bin) const {
    unsigned hash = unsigned(bin.along[0]) * 0x9E3779B1u + unsigned(bin.along[1]) * 0x85EBCA77u;
    hash ^= hash >> 15;
    return first_bucket + int((hash + unsigned(bin.along[2])) & unsigned(buckets - 1));
  }

  FRESHET_INLINE int nearby_bins() const { return (2 * range[0] + 1) * (2 * range[1] + 1) * (2 * range[2] + 1); }
};

struct BinnedAtoms {
  const double* positions;
  const Bin* bins;       // of each atom
  const Offset* starts;  // of each bucket in `members`, and then the end
  const int* members;
};

// Calls visit(neighbour, squared distance) for the receiver's neighbours in one of its nearby bins, while that
// returns true. Several workers may each take a share of the bin's atoms.
template <class Visit>
FRESHET_INLINE void search_bin(const Grid& grid, const BinnedAtoms& atoms, int receiver, int nearby, Visit visit,
                               int share = 0, int shares = 1) {
  Bin bin = atoms.bins[receiver];
  unsigned image = 0;
  for (int k = 2; k >= 0; --k) {
    const int span = 2 * grid.range[k] + 1, count = grid.bins[k];
    const int along = bin.along[k] + nearby % span - grid.range[k];
    const int shift = grid.cells_away(along, k);
    bin.along[k] = along - shift * count;
    image |= unsigned(shift + kMaxShift) << 10 * k;
    nearby /= span;
  }
  const int bucket = grid.bucket_of(bin);
  for (Offset member = atoms.starts[bucket] + share; member < atoms.starts[bucket + 1]; member += shares) {
    const Neighbour neighbour{atoms.members[member], image};
    double vector[3];
    const double square = edge_vector(grid.cell, atoms.positions, receiver, neighbour, vector);
    if (square >= grid.radius * grid.radius || (neighbour.atom == receiver && image == kHomeImage)) continue;
    const Bin own = atoms.bins[neighbour.atom];
    if (own.along[0] != bin.along[0] || own.along[1] != bin.along[1] || own.along[2] != bin.along[2]) continue;
    if (!visit(neighbour, square)) return;
  }
}

// Neighbours are listed by species and then by distance, so that successive edges read the same rows of a table.
struct alignas(16) RankedNeighbour {
  unsigned rank;
  Neighbour neighbour;

  FRESHET_INLINE static RankedNeighbour of(Neighbour neighbour, int species, double square, double radius) {
    return {unsigned(species) << 24 | unsigned(square / (radius * radius) * 0xFFFFFF), neighbour};
  }

  FRESHET_INLINE bool operator<(const RankedNeighbour& other) const {
    if (rank != other.rank) return rank < other.rank;
    if (neighbour.atom != other.neighbour.atom) return neighbour.atom < other.neighbour.atom;
    return neighbour.image < other.neighbour.image;
  }
};

}  // namespace freshet
