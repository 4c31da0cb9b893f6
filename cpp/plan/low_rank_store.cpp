#include "plan/low_rank_store.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "support/float16.hpp"
#include "support/host_memory.hpp"

namespace freshet {
namespace {

// Of each entry of LowRankUse::columns.
constexpr int kChannels = 32;
// Pieces are shared in structures of so many elements, by at least so many lengths that lie within this ratio.
constexpr int kManySenders = 5, kFewestSharing = 3;
constexpr double kWidestRatio = 1.25, kRangeStep = 1.04;
// One table may take the first share of the available memory. Beyond the second, new pairs displace earlier ones.
constexpr double kMostShare = 1.0 / 8, kKeptShare = 1.0 / 128;
constexpr int kFewestInRound = 64, kInRoundPerThread = 4;
// Atoms in a cubic Angstrom of a typical solid, and their shortest distance.
constexpr double kDensity = 0.08, kClosest = 1.6;
// A piece costs as much as so many edges, for its last tile's empty places and for loading its matrix.
constexpr double kPieceCost = 3;
// With more different pairs than this, splines of all columns fall out of the cache, and cost so much more.
constexpr size_t kCachedSplines = 16;
constexpr double kUncachedSplineCost = 1.15;

// The power of two by which a piece's basis is scaled. Its matrix, whose rows are unit vectors, gets the rest.
int basis_exponent(const Piece& piece) { return std::clamp(11 - std::ilogb(piece.largest), 2, 10); }

// Whether a pair of float16 keeps the bits of a basis of this size.
bool in_range(double size, const Piece& piece) {
  const double scaled = std::ldexp(size, basis_exponent(piece));
  return scaled >= 0.25 && scaled <= 0x1p15;
}

double atoms_within(double r) { return kDensity * 4 / 3 * M_PI * std::pow(std::max(r, kClosest), 3); }

// Where a receiver's pairs end, which follow each other.
size_t end_of_receiver(const std::vector<ElementPairPlace>& pairs, size_t first) {
  size_t end = first;
  while (end < pairs.size() && pairs[end].receiver == pairs[first].receiver) ++end;
  return end;
}

}  // namespace

LowRankStore::LowRankStore(RadialFunctions functions, LowRankUse use, const Model& model, WeightMemory& memory)
    : fit_(std::move(functions)),
      use_(std::move(use)),
      elements_(int(model.elements.size())),
      cutoff_(model.cutoff),
      memory_(&memory) {}

LowRankTable LowRankStore::view() const {
  return {{spline_spans_.data(), knots_.array.data(), rows_.array.data(), elements_, int(knots_.used)},
          piece_spans_.data(),
          starts_.array.data(),
          matrices_.array.data(),
          scales_.data()};
}

size_t LowRankStore::bytes() const {
  return scales_.bytes() + spline_spans_.bytes() + piece_spans_.bytes() + knots_.array.bytes() + rows_.array.bytes() +
         starts_.array.bytes() + matrices_.array.bytes();
}

void LowRankStore::clear() {
  free_arrays(entries_, ranges_, host_starts_, spline_spans_, piece_spans_, scales_, knots_, rows_, starts_, matrices_);
}

bool LowRankStore::cover(const std::vector<ElementPairPlace>& pairs, int senders, const TableRoom& room,
                         ThreadPool& pool, const Interrupt& interrupt) {
  if (is_too_large_) return false;
  const std::vector<Key> keys = keys_of(pairs, senders);
  const auto is_new = [&](const Key& key) { return !entries_.count(key); };
  if (std::any_of(keys.begin(), keys.end(), is_new)) {
    const std::set<Key> needed(keys.begin(), keys.end());
    const size_t missing = std::count_if(needed.begin(), needed.end(), is_new);
    const bool mostly_spare = entries_.size() > 2 * (needed.size() - missing);
    if (mostly_spare && bytes() > kKeptShare * room.available()) clear();
    std::vector<Key> added;
    std::copy_if(needed.begin(), needed.end(), std::back_inserter(added), is_new);
    add_ranges(added, pool, interrupt);
    if (!add_pairs(added, room, pool, interrupt)) {
      is_too_large_ = true;
      clear();
      return false;
    }
  }

  std::vector<SplineSpan> splines;
  std::vector<PieceSpan> pieces;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const Entry& entry = entries_.at(keys[i]);
    if (entry.pieces.count == 0) return false;
    const size_t place = pairs[i].place;
    if (place >= splines.size()) splines.resize(place + 1), pieces.resize(place + 1);
    splines[place] = entry.spline, pieces[place] = entry.pieces;
  }
  if (!spline_spans_.data()) spline_spans_ = {*memory_, size_t(elements_) * elements_};
  if (!piece_spans_.data()) piece_spans_ = {*memory_, size_t(elements_) * elements_};
  if (!scales_.data()) write_scales();
  spline_spans_.write(0, splines.data(), splines.size());
  piece_spans_.write(0, pieces.data(), pieces.size());
  count_cost(pairs, keys, senders);
  return true;
}

auto LowRankStore::keys_of(const std::vector<ElementPairPlace>& pairs, int senders) const -> std::vector<Key> {
  std::vector<Key> keys;
  for (const ElementPairPlace& pair : pairs) keys.push_back({fit_.functions().pair_of(pair.receiver, pair.sender), {}});
  if (senders < kManySenders || !fit_.functions().varies_with_length_only()) return keys;
  for (size_t first = 0, end; first < pairs.size(); first = end) {
    end = end_of_receiver(pairs, first);
    std::set<double> lengths;
    for (size_t i = first; i < end; ++i) lengths.insert(keys[i].first.length);
    for (auto low = lengths.begin(), high = low; low != lengths.end(); low = high) {
      high = lengths.upper_bound(*low * kWidestRatio);
      if (std::distance(low, high) < kFewestSharing) continue;
      const double longest = *std::prev(high), step = std::log(kRangeStep);
      const Range range{int(std::floor(std::log(*low) / step)), int(std::floor(std::log(longest) / step)) + 1};
      for (size_t i = first; i < end; ++i) {
        if (keys[i].first.length >= *low && keys[i].first.length <= longest) keys[i].second = range;
      }
    }
  }
  return keys;
}

void LowRankStore::add_ranges(const std::vector<Key>& keys, ThreadPool& pool, const Interrupt& interrupt) {
  std::vector<Range> added;
  for (const auto& [pair, range] : keys) {
    if (range != Range{} && !ranges_.count(range) && !std::count(added.begin(), added.end(), range))
      added.push_back(range);
  }
  std::vector<Pieces> pieces(added.size());
  std::vector<Packed> packed(added.size());
  run_fits(int(added.size()), pool, interrupt, [&](int i, const Poll& poll) {
    pieces[i] = fit_.pieces(std::pow(kRangeStep, added[i].first), std::pow(kRangeStep, added[i].second), poll);
    pack_matrices(pieces[i], packed[i]);
  });
  reserve(packed, 1);
  for (size_t i = 0; i < added.size(); ++i) {
    const PieceSpan span = append(packed[i]).pieces;
    ranges_[added[i]] = {std::move(pieces[i]), span};
  }
}

// Pairs are fitted in rounds, so that a shortage shows early and an interrupt loses little.
bool LowRankStore::add_pairs(const std::vector<Key>& keys, const TableRoom& room, ThreadPool& pool,
                             const Interrupt& interrupt) {
  const int total = int(keys.size()), round = std::max(kFewestInRound, kInRoundPerThread * pool.size());
  for (int first = 0; first < total; first += round) {
    std::vector<Packed> packed(std::min(round, total - first));
    run_fits(int(packed.size()), pool, interrupt,
             [&](int i, const Poll& poll) { packed[i] = fit(keys[first + i], poll); });
    // The later pairs will take about as much as these.
    const double times = double(total - first) / packed.size();
    double coming = 0;
    for (const Packed& each : packed) coming += times * sizeof(float) * (each.rows.size() + each.matrices.size());
    const double held = sizeof(float) * double(rows_.used + matrices_.used);
    if (held + coming > kMostShare * room.available()) return false;
    reserve(packed, times);
    for (size_t i = 0; i < packed.size(); ++i) {
      const Key& key = keys[first + i];
      Entry entry = append(packed[i]);
      if (key.second != Range{} && entry.spline.rows > 0) entry.pieces = ranges_.at(key.second).span;
      entries_[key] = entry;
    }
  }
  return true;
}

// Empty if the pair can't be held within the tolerance.
auto LowRankStore::fit(const Key& key, const Poll& poll) const -> Packed {
  const LowRankFit::Profile profile = fit_.profile(key.first, poll);
  const bool shares = key.second != Range{};
  const Pieces own = shares ? Pieces{} : fit_.pieces(profile, poll),
               &pieces = shares ? ranges_.at(key.second).pieces : own;
  if (pieces.empty() || (shares && !fit_.holds(pieces, profile, poll))) return {};
  const auto piece_at = [&](double r) -> const Piece& {
    return *std::find_if(pieces.begin(), pieces.end(), [&](const Piece& piece) { return r >= piece.start; });
  };
  for (size_t i = 0; i < profile.sizes.size(); ++i) {
    if (!in_range(profile.sizes[i], piece_at(profile.distances[i]))) return {};
  }

  const Spline spline = fit_.basis(pieces, profile);
  Packed packed;
  packed.knots.assign(spline.knots.begin(), spline.knots.end());
  for (int row = 0; row < spline.rows.shape[0]; ++row) {
    // Each four entries are two large functions and two small ones, which is what a lane evaluates.
    const int exponent = basis_exponent(piece_at(spline.knots[row / 2]));
    for (int i = 0; i < kPieceRank; ++i) {
      packed.rows.push_back(float(std::ldexp(spline.rows.slice(row)[i / 4 * 2 + i % 4 / 2 * 8 + i % 2], exponent)));
    }
  }
  pack_matrices(own, packed);
  return packed;
}

// A piece's matrix is [two paths][two products][thread][word]: the left operands of mma.m16n8k16, as a block's 128
// threads load them. See kernels/tiled_convolution.hpp.
void LowRankStore::pack_matrices(const Pieces& pieces, Packed& packed) const {
  constexpr int kThreads = 4 * kChannels, kProductWords = 4 * kThreads, kLarge = kPieceRank / 2;
  for (const Piece& piece : pieces) {
    packed.starts.push_back(float(piece.start));
    const Tensor matrix = fit_.matrix(piece);
    const double scale = std::ldexp(1, kWeightExponent - basis_exponent(piece));
    const size_t first = packed.matrices.size();
    packed.matrices.resize(first + use_.columns.size() * kProductWords);
    for (size_t path = 0; path < use_.columns.size(); ++path) {
      if (use_.columns[path] < 0) continue;
      for (int channel = 0; channel < kChannels; ++channel) {
        for (int k = 0; k < kLarge; ++k) {
          const int column = use_.columns[path] + channel, thread = 4 * channel + k / 2, shift = k % 2 * 16;
          double large = scale * matrix.slice(k)[column], small = scale * matrix.slice(kLarge + k)[column];
          unsigned* words = &packed.matrices[first + path / 2 * 2 * kProductWords + 4 * thread + path % 2];
          words[kProductWords] = words[0] |= unsigned(take_float16(large)) << shift;
          words[2] |= unsigned(take_float16(large)) << shift;
          words[kProductWords + 2] |= unsigned(take_float16(small)) << shift;
        }
      }
    }
  }
}

void LowRankStore::write_scales() {
  std::vector<float> scales;
  for (const int first : use_.columns) {
    for (int channel = 0; channel < kChannels; ++channel)
      scales.push_back(first < 0 ? 0 : float(fit_.scales()[first + channel]));
  }
  WeightArray<float> array(*memory_, scales.size());
  array.write(0, scales.data(), scales.size());
  scales_ = std::move(array);
}

// Makes room for these, and if they don't fit, for `times` as much.
void LowRankStore::reserve(const std::vector<Packed>& coming, double times) {
  const auto make_room = [&](auto& appended, auto member) {
    size_t size = 0;
    for (const Packed& packed : coming) size += (packed.*member).size();
    if (appended.used + size <= appended.array.size()) return;
    // Most engines only ever see one set of elements. The others grow by a factor, so that arrays are seldom copied.
    const size_t needed = appended.used + size + with_headroom(size_t(size * (times - 1)));
    decltype(appended.array) larger(*memory_, std::max(needed, appended.used + appended.used / 4));
    larger.copy(0, appended.array, 0, appended.used);
    appended.array = std::move(larger);
  };
  make_room(knots_, &Packed::knots);
  make_room(rows_, &Packed::rows);
  make_room(starts_, &Packed::starts);
  make_room(matrices_, &Packed::matrices);
}

auto LowRankStore::append(const Packed& packed) -> Entry {
  const Entry entry{{int(knots_.used), std::max(0, int(packed.knots.size()) - kSplineOrder)},
                    {int(starts_.used), int(packed.starts.size())}};
  const auto write = [](auto& appended, const auto& values) {
    appended.array.write(appended.used, values.data(), values.size());
    appended.used += values.size();
  };
  write(knots_, packed.knots);
  write(rows_, packed.rows);
  write(starts_, packed.starts);
  write(matrices_, packed.matrices);
  host_starts_.insert(host_starts_.end(), packed.starts.begin(), packed.starts.end());
  return entry;
}

// In a batch, a receiver has the senders of one structure only. The first few stand for those.
void LowRankStore::count_cost(const std::vector<ElementPairPlace>& pairs, const std::vector<Key>& keys, int senders) {
  const double edges = atoms_within(cutoff_);
  double tiled = 0, splines = 0;
  most_pieces_ = 0;
  for (size_t first = 0, end; first < pairs.size(); first = end) {
    end = end_of_receiver(pairs, first);
    const size_t seen = std::min<size_t>(senders, end - first);
    std::map<std::pair<int, int>, double> shares;  // of the edges, by span of pieces
    for (size_t i = first; i < end; ++i) {
      const PieceSpan span = entries_.at(keys[i]).pieces;
      shares[{span.count, span.first}] += i < first + seen ? 1.0 / seen : 0;
    }
    int pieces = 0, spans = 0;
    for (auto each = shares.rbegin(); each != shares.rend(); ++each) {
      const auto [count, first_piece] = each->first;
      if (spans++ < senders) pieces += count;
      double outer = edges;
      for (int piece = first_piece; piece < first_piece + count; ++piece) {
        const double inner = std::min(outer, atoms_within(host_starts_[piece]));
        tiled += kPieceCost * (1 - std::exp(-each->second * (outer - inner)));
        outer = inner;
      }
    }
    most_pieces_ = std::max(most_pieces_, pieces);
    tiled += edges, splines += edges * use_.speed_up;
  }
  if (std::set<Key>(keys.begin(), keys.end()).size() > kCachedSplines) splines *= kUncachedSplineCost;
  pays_ = tiled < splines;
}

}  // namespace freshet
