#include "plan/low_rank_fit.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "math/low_rank.hpp"
#include "plan/principal_axes.hpp"

namespace freshet {
namespace {

// The spline gets half of the tolerance. Its error lies along the axes, and what they leave out lies across them, so
// the two add as squares.
constexpr double kStrictness = 2, kTolerance = 0.866 * kTolerance32;
// Pieces for a range of lengths are fitted to a few of them, and must also hold those in between.
constexpr int kLengthSamples = 7;
constexpr double kRangeTolerance = 0.75 * kTolerance;
// Rounding both factors to float16 changes a product by about this share.
constexpr double kFloat16Error = 0x1.2p-11;
constexpr size_t kMostPieces = 32;

// The samples at distances `first` to `last`, of all profiles.
Tensor samples_between(const std::vector<LowRankFit::Profile>& profiles, size_t first, size_t last) {
  const int width = profiles[0].samples.shape[1];
  Tensor rows{{int(2 * (last + 1 - first) * profiles.size()), width}, {}};
  for (const LowRankFit::Profile& profile : profiles) {
    const auto begin = profile.samples.values.begin();
    rows.values.insert(rows.values.end(), begin + 2 * first * width, begin + 2 * (last + 1) * width);
  }
  return rows;
}

// The worst of the rows' errors, where the second half of the axes is multiplied in float16.
double piece_error(const Tensor& rows, const Tensor& axes) {
  constexpr int kSmall = kPieceRank / 2;
  const int width = rows.shape[1];
  const Tensor along = product(rows, transposed(axes));
  double worst = 0;
  for (int i = 0; i < rows.shape[0]; ++i) {
    const double *row = &rows.values[size_t(i) * width], *kept = along.slice(i), *small = kept + kPieceRank - kSmall;
    const double square =
        dot(row, row, width) - dot(kept, kept, kPieceRank) + kFloat16Error * kFloat16Error * dot(small, small, kSmall);
    if (!std::isfinite(square)) return INFINITY;
    worst = std::max(worst, square);
  }
  return std::sqrt(worst);
}

// A model may make up for small weights later on. So a column that is smaller than the typical one is held to its own
// size, where atoms bond, and not to theirs.
std::vector<double> column_scales(const RadialFunctions& functions) {
  constexpr int kPoints = 16;
  const Poll never = [] {};
  const Curve curve = functions.curve(functions.pair_of(0, 0), false, never);
  std::vector<double> scales(functions.columns());
  for (int i = 0; i < kPoints; ++i) {
    const Jet jet = multiply(curve.at(curve.end * (0.25 + 0.75 * i / kPoints)), functions.layer());
    for (size_t c = 0; c < scales.size(); ++c)
      scales[c] += (std::pow(jet.value[c], 2) + std::pow(jet.slope[c], 2)) / kPoints;
  }
  const size_t used = scales.size() - std::count(scales.begin(), scales.end(), 0);
  const double typical = used > 0 ? std::accumulate(scales.begin(), scales.end(), 0.0) / used : 1;
  for (double& scale : scales) scale = std::sqrt(scale > 0 ? std::min(scale, typical) : typical);
  return scales;
}

// Boehm's algorithm. The spline's functions stay the same.
void insert_knot(Spline& spline, double knot) {
  std::vector<double>&knots = spline.knots, &rows = spline.rows.values;
  const int width = spline.rows.shape[1],
            after = int(std::upper_bound(knots.begin(), knots.end(), knot) - knots.begin());
  const std::vector<double> last(&rows[size_t(after - 1) * width], &rows[size_t(after - 1) * width] + width);
  rows.insert(rows.begin() + size_t(after) * width, last.begin(), last.end());
  for (int row = after - 1; row > after - kSplineOrder; --row) {
    const double share = (knot - knots[row]) / (knots[row + kSplineOrder - 1] - knots[row]);
    for (size_t i = size_t(row) * width; i < size_t(row + 1) * width; ++i) {
      rows[i] = share * rows[i] + (1 - share) * rows[i - width];
    }
  }
  knots.insert(knots.begin() + after, knot);
  ++spline.rows.shape[0];
}

}  // namespace

LowRankFit::LowRankFit(RadialFunctions functions)
    : functions_(std::move(functions)), scales_(column_scales(functions_)) {
  functions_.divide_columns(scales_);
  to_columns_ = spanning_rows(functions_.layer(), functions_.columns());
  if (to_columns_.shape[0] == 0) to_columns_ = {{1, functions_.columns()}, std::vector<double>(functions_.columns())};
  from_hidden_ = product(functions_.layer(), transposed(to_columns_));
}

// Errors are measured as in fit_spline().
void LowRankFit::sample(Profile& profile, const Poll& poll) const {
  const Curve curve = functions_.curve(profile.pair, false, poll);
  Tensor hidden{{2 * int(profile.distances.size()), from_hidden_.shape[0]}, {}};
  for (const double r : profile.distances) {
    const Jet jet = curve.at(std::clamp(r, 1e-6, curve.end));
    for (const auto* part : {&jet.value, &jet.slope})
      hidden.values.insert(hidden.values.end(), part->begin(), part->end());
  }
  profile.samples = product(hidden, from_hidden_);
  profile.sizes.resize(profile.distances.size());
  const int width = profile.samples.shape[1];
  double size = size_where_atoms_bond(curve);
  for (size_t i = profile.distances.size(); i-- > 0;) {
    double *value = &profile.samples.values[2 * i * width], *slope = value + width;
    profile.sizes[i] = size =
        std::max({size, std::sqrt(dot(value, value, width)), std::sqrt(dot(slope, slope, width))});
    for (int k = 0; k < width; ++k) value[k] /= size * kErrorLength, slope[k] /= size;
  }
}

LowRankFit::Profile LowRankFit::profile(const RadialPair& pair, const Poll& poll) const {
  Profile profile{pair, functions_.fit(pair, false, poll, kStrictness), {0}, {}, {}};
  const double end = functions_.curve(pair, false, poll).end;
  for (const double knot : profile.spline.knots) {
    const double last = profile.distances.back();
    if (knot > last && knot <= end) profile.distances.insert(profile.distances.end(), {(last + knot) / 2, knot});
  }
  sample(profile, poll);
  return profile;
}

Piece LowRankFit::whole_range(const Profile& profile) const {
  const int width = profile.samples.shape[1];
  Piece piece{0, principal_axes(profile.samples, width), profile.sizes[0]};
  const Tensor along = product(profile.samples, transposed(piece.axes));
  int rank = 1;
  for (int i = 0; i < along.shape[0]; ++i) {
    double square = 0;
    int needed = width;
    while (needed > rank && (square += std::pow(along.slice(i)[needed - 1], 2)) <= kTolerance * kTolerance) --needed;
    rank = needed;
  }
  piece.axes.shape[0] = rank;
  piece.axes.values.resize(size_t(rank) * width);
  return piece;
}

// Pieces start at knots, which are every second distance. Each start is found by bisection.
Pieces LowRankFit::search(const std::vector<Profile>& profiles, double tolerance, const Poll& poll) const {
  const std::vector<double>& distances = profiles[0].distances;
  Pieces pieces;
  for (int end = int(distances.size()) / 2; end > 0;) {
    int fails = -1, holds = end;
    Tensor axes;
    while (holds - fails > 1) {
      poll();
      // The innermost piece tends to reach all the way.
      const int first = holds == end && fails < 0 && !pieces.empty() ? 0 : (fails + holds) / 2;
      const Tensor rows = samples_between(profiles, 2 * first, 2 * end);
      Tensor tried = principal_axes(rows, kPieceRank);
      if (piece_error(rows, tried) <= tolerance) {
        holds = first, axes = std::move(tried);
      } else {
        fails = first;
      }
    }
    if (holds == end || pieces.size() == kMostPieces) return {};
    double largest = 0;
    for (const Profile& profile : profiles) largest = std::max(largest, profile.sizes[2 * holds]);
    pieces.push_back({float(distances[2 * holds]), std::move(axes), largest});
    end = holds;
  }
  return pieces;
}

Pieces LowRankFit::pieces(const Profile& profile, const Poll& poll) const {
  return search({profile}, kTolerance, poll);
}

Pieces LowRankFit::pieces(double shortest, double longest, const Poll& poll) const {
  const Profile middle = profile({(shortest + longest) / 2, 0, 0}, poll);
  std::vector<Profile> profiles(kLengthSamples, middle);
  for (int i = 0; i < kLengthSamples; ++i) {
    profiles[i].pair.length += (longest - shortest) / 2 * std::cos(M_PI * i / (kLengthSamples - 1));
    sample(profiles[i], poll);
  }
  return search(profiles, kRangeTolerance, poll);
}

bool LowRankFit::holds(const Pieces& pieces, const Profile& profile, const Poll& poll) const {
  std::vector<Profile> own{profile};
  std::vector<double>& distances = own[0].distances;
  for (const Piece& piece : pieces) distances.push_back(piece.start);
  std::sort(distances.begin(), distances.end());
  sample(own[0], poll);
  size_t last = distances.size() - 1;
  for (const Piece& piece : pieces) {
    const size_t first = std::lower_bound(distances.begin(), distances.end(), piece.start) - distances.begin();
    if (piece_error(samples_between(own, first, last), piece.axes) > kTolerance) return false;
    last = first;
  }
  return !pieces.empty();
}

Spline LowRankFit::basis(const Pieces& pieces, const Profile& profile) const {
  Spline spline{profile.spline.knots, product(profile.spline.rows, from_hidden_)};
  for (const Piece& piece : pieces) {
    while (std::count(spline.knots.begin(), spline.knots.end(), piece.start) < kSplineOrder) {
      insert_knot(spline, piece.start);
    }
  }
  // No row reaches across a knot of full multiplicity.
  const int width = spline.rows.shape[1], rank = pieces[0].axes.shape[0];
  Tensor rows{{spline.rows.shape[0], rank}, {}};
  auto piece = pieces.rbegin();
  for (int row = 0; row < rows.shape[0]; ++row) {
    if (piece + 1 != pieces.rend() && spline.knots[row] >= piece[1].start) ++piece;
    for (int k = 0; k < rank; ++k) rows.values.push_back(dot(spline.rows.slice(row), piece->axes.slice(k), width));
  }
  Tensor stepped{{2 * int(spline.knots.size()), rank}, std::vector<double>(2 * spline.knots.size() * rank)};
  for (int row = 0; row < rows.shape[0]; ++row) {
    const double *own = rows.slice(row), *next = rows.slice(std::min(row + 1, rows.shape[0] - 1));
    double* to = &stepped.values[2 * size_t(row) * rank];
    for (int k = 0; k < rank; ++k) to[k] = own[k], to[rank + k] = next[k] - own[k];
  }
  return {std::move(spline.knots), std::move(stepped)};
}

Tensor LowRankFit::matrix(const Piece& piece) const { return product(piece.axes, to_columns_); }

}  // namespace freshet
