#include "engine/centroid.hpp"

#include <algorithm>

namespace freshet {
namespace {

// Serves the unfolded points' exchanges through those of the folded ones.
//
// An adjoint of the weighted energy is a moment about the origin. A ghost and its owner are in different places, so
// the moment travels as one about the atom itself: that takes the plain energy's adjoints, from the first evaluation.
template <class T>
class ImageExchange {
 public:
  ImageExchange(const Points& folded, const Points& unfolded, const Exchange& exchange)
      : exchange_(exchange), exports_(unfolded.exports.size()), row_points_(unfolded.exports) {
    // Folded rows: the user's exports and imports, and then the exports that only images read.
    std::vector<size_t> slots(folded.numbers.size());
    size_t next = 0;
    for (const int atom : folded.exports) slots[atom] = next++;
    for (int p = folded.owned; p < int(slots.size()); ++p) {
      if (folded.left_out(p)) continue;
      row_points_.push_back(p);
      if (folded.original(p) == p) slots[p] = next++;
    }
    for (size_t row = folded.exports.size(); row < exports_; ++row) slots[row_points_[row]] = next++;
    for (const int point : row_points_) row_slots_.push_back(slots[folded.original(point)]);
    slot_count_ = next;
  }

  // `weights` has an entry for each point, and is null for the plain energy, which must come first.
  Exchange exchange_for(const double* weights) {
    return [this, weights, layer = size_t(0)](freshet_direction direction, void* rows, int width) mutable {
      if (direction == FRESHET_FEATURES) return send_features(static_cast<T*>(rows), width);
      return_adjoints(static_cast<T*>(rows), width, weights, layer++);
    };
  }

 private:
  void send_features(T* rows, size_t width) {
    folded_.assign(slot_count_ * width, 0);
    for (size_t row = 0; row < exports_; ++row) std::copy_n(rows + row * width, width, slot(row, width));
    if (exchange_) exchange_(FRESHET_FEATURES, folded_.data(), int(width));
    for (size_t row = exports_; row < row_points_.size(); ++row)
      std::copy_n(slot(row, width), width, rows + row * width);
  }

  void return_adjoints(T* rows, size_t width, const double* weights, size_t layer) {
    const auto moment = [&](size_t row, size_t i) {
      return weights ? T(weights[row_points_[row]]) * plain_adjoints_[layer][row * width + i] : T(0);
    };
    folded_.assign(slot_count_ * width, 0);
    for (size_t row = exports_; row < row_points_.size(); ++row) {
      for (size_t i = 0; i < width; ++i) slot(row, width)[i] += rows[row * width + i] - moment(row, i);
    }
    if (exchange_) exchange_(FRESHET_ADJOINTS, folded_.data(), int(width));
    for (size_t row = 0; row < exports_; ++row) {
      for (size_t i = 0; i < width; ++i) rows[row * width + i] = slot(row, width)[i] + moment(row, i);
    }
    if (!weights) plain_adjoints_.emplace_back(rows, rows + row_points_.size() * width);
  }

  T* slot(size_t row, size_t width) { return &folded_[row_slots_[row] * width]; }

  const Exchange& exchange_;
  size_t exports_, slot_count_;
  std::vector<int> row_points_;
  std::vector<size_t> row_slots_;
  std::vector<T> folded_;
  std::vector<std::vector<T>> plain_adjoints_;
};

}  // namespace

Points unfold(const Points& points) {
  Points result{points.owned, points.numbers, {}, points.exports, points.labels};
  std::vector<bool> exported(points.owned);
  for (const int atom : points.exports) exported[atom] = true;
  for (int p = points.owned; p < int(points.numbers.size()); ++p) {
    if (points.left_out(p)) continue;
    const int original = points.original(p);
    if (original >= points.owned || exported[original]) continue;
    exported[original] = true;
    result.exports.push_back(original);
  }
  return result;
}

template <class T>
void evaluate_with_centroid_virials(Evaluator& evaluator, const Points& points, const freshet_structure& cluster,
                                    const Exchange& exchange, freshet_domain_results& results) {
  const size_t count = points.numbers.size();
  ImageExchange<T> image_exchange(points, evaluator.points(), exchange);
  std::vector<double> forces(3 * count), weighted_forces(3 * count), weights(count);
  freshet_results plain = results.common, weighted{0, {}, nullptr, weighted_forces.data(), nullptr};
  if (!plain.forces) plain.forces = forces.data();
  evaluator.evaluate(cluster, {{}, nullptr, image_exchange.exchange_for(nullptr)}, plain);
  results.common.energy = plain.energy;
  std::copy_n(plain.virial, 6, results.common.virial);

  for (int a = 0; a < 3; ++a) {
    // Measured from the domain's middle, the two terms below cancel least.
    double middle = 0;
    for (int p = 0; p < points.owned; ++p) middle += cluster.positions[3 * size_t(p) + a] / points.owned;
    for (size_t p = 0; p < count; ++p) weights[p] = cluster.positions[3 * p + a] - middle;
    evaluator.evaluate(cluster, {{}, weights.data(), image_exchange.exchange_for(weights.data())}, weighted);
    for (size_t p = 0; p < count; ++p) {
      for (int b = 0; b < 3; ++b) {
        results.centroid_virials[9 * p + 3 * a + b] = weighted_forces[3 * p + b] - weights[p] * plain.forces[3 * p + b];
      }
    }
  }
}

template void evaluate_with_centroid_virials<float>(Evaluator&, const Points&, const freshet_structure&,
                                                    const Exchange&, freshet_domain_results&);
template void evaluate_with_centroid_virials<double>(Evaluator&, const Points&, const freshet_structure&,
                                                     const Exchange&, freshet_domain_results&);

}  // namespace freshet
