#include "plan/table_budget.hpp"

#include <algorithm>

namespace freshet {
namespace {

// So many pairs always get tables: an engine's first ones, and those of a single structure.
constexpr size_t kFreePairs = 100;
// What an engine may spend before any call has lost time. Memory is priced too, so that many threads don't fill it.
constexpr double kFirstSeconds = 1, kBytesPerSecond = 256e6;
// Of the available memory, for all tables.
constexpr double kMostShare = 0.25;
// A typical spline's rows, and the points that its fit tries for each. A point has a fixed cost in multiply-adds too.
constexpr double kRows32 = 90, kRows64 = 450, kPointsPerRow = 9, kPointCost = 8e3, kHostSpeed = 5e9;
// Atoms in a cubic Angstrom of a typical solid.
constexpr double kDensity = 0.08;

}  // namespace

TableBudget::TableBudget(const Model& model, std::vector<const RadialFunctions*> tables, bool float64, double speed)
    : elements_(model.elements.size()), is_paid_(elements_ * elements_), credit_(kFirstSeconds) {
  const double rows = float64 ? kRows64 : kRows32, edges = kDensity * 4 / 3 * M_PI * std::pow(model.cutoff, 3);
  for (const RadialFunctions* functions : tables) {
    const double hidden = functions->layer().shape[0], last = hidden * functions->columns();
    const double point = kPointCost + 2 * functions->hidden_cost() + 3 * hidden * hidden;
    tables_.push_back({functions, rows * (kPointsPerRow * point + last) / kHostSpeed,
                       rows * (functions->columns() + 1) * (float64 ? 8 : 4)});
    // Values forward, and values and slopes backward.
    loss_per_atom_ += edges * 3 * (kPointCost + functions->hidden_cost() + last) / speed;
  }
}

bool TableBudget::buy(const std::vector<ElementPairPlace>& pairs, const Composition& composition, const TableRoom& room,
                      int threads) {
  loss_ = loss_per_atom_ * composition.owned;
  price_ = 0;
  std::vector<ElementPairPlace> unpaid;
  std::copy_if(pairs.begin(), pairs.end(), std::back_inserter(unpaid),
               [&](const ElementPairPlace& pair) { return !is_paid_[pair.receiver * elements_ + pair.sender]; });
  std::vector<std::set<RadialPair>> added(tables_.size());
  double seconds = 0, bytes = 0;
  for (size_t t = 0; t < tables_.size(); ++t) {
    for (const ElementPairPlace& pair : unpaid) {
      const RadialPair own = tables_[t].functions->pair_of(pair.receiver, pair.sender);
      if (!tables_[t].paid.count(own)) added[t].insert(own);
    }
    seconds += added[t].size() * tables_[t].fit_seconds;
    bytes += added[t].size() * tables_[t].bytes;
  }
  const size_t counted = composition.structures == 1 ? pairs.size() : paid_pairs_ + unpaid.size();
  if (bytes > 0 && counted > kFreePairs) {
    const bool fits = paid_bytes_ + bytes <= kMostShare * room.available();
    price_ = fits ? std::max(seconds / threads, bytes / kBytesPerSecond) : INFINITY;
    if (!has_saved_enough()) return false;
    credit_ = std::max(0.0, credit_ - price_);
  }
  for (size_t t = 0; t < tables_.size(); ++t) tables_[t].paid.merge(added[t]);
  for (const ElementPairPlace& pair : unpaid) is_paid_[pair.receiver * elements_ + pair.sender] = true;
  paid_pairs_ += unpaid.size();
  paid_bytes_ += bytes;
  return true;
}

}  // namespace freshet
