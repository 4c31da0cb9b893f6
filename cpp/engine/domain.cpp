#include "engine/domain.hpp"

#include "engine/centroid.hpp"

namespace freshet {
namespace {

void require_consistent(bool condition, const char* problem) {
  if (!condition) fail(FRESHET_BAD_ARGUMENT, "The domain is inconsistent: ", problem, ".");
}

void check(const Points& points, bool can_exchange) {
  for (int p = 0; p < int(points.numbers.size()); ++p) {
    if (points.left_out(p)) continue;
    const int original = points.originals[p];
    require_consistent(
        original >= 0 && original <= p && points.originals[original] == original && !points.left_out(original),
        "a point's original is not the first of its atom");
    require_consistent(p >= points.owned || original == p, "an atom is owned twice");
    require_consistent(p < points.owned || original != p || can_exchange, "a ghost has no owner");
  }
  std::vector<bool> exported(points.owned);
  for (const int atom : points.exports) {
    require_consistent(atom >= 0 && atom < points.owned && !points.left_out(atom) && !exported[atom],
                       "an export is not an owned atom, or is listed twice");
    exported[atom] = true;
  }
}

}  // namespace

Domain::Domain(const freshet_domain& domain, size_t entry_size, const std::shared_ptr<halo::Halo>& halo)
    : entry_size_(entry_size) {
  require_consistent(domain.owned >= 0 && domain.owned <= domain.points, "it owns more atoms than it has points");
  require_consistent(domain.export_count >= 0 && domain.export_count <= domain.owned,
                     "it exports more atoms than it owns");
  points_ = {int(domain.owned),
             {domain.numbers, domain.numbers + domain.points},
             {domain.originals, domain.originals + domain.points},
             {domain.exports, domain.exports + domain.export_count},
             {domain.labels, domain.labels + domain.points}};
  check(points_, domain.exchange != nullptr);
  if (!domain.exchange) return;
  exchange_ = [call = domain.exchange, context = domain.context](freshet_direction direction, void* rows, int width) {
    if (call(context, direction, rows, width) != 0) fail(FRESHET_INTERRUPTED, "The exchange between domains failed.");
  };
  if (!halo || !halo->links()) return;
  direct_ = std::make_unique<HaloExchange>(halo, points_, entry_size, exchange_);
  exchange_ = direct_->exchange();
  points_.exports_first = direct_->overlaps(points_);
}

void Domain::compute(Evaluator& evaluator, const double* positions, freshet_domain_results& results) {
  if (direct_) direct_->check_current();
  try {
    evaluate(evaluator, positions, results);
  } catch (...) {
    if (direct_) direct_->release_neighbours();
    throw;
  }
}

void Domain::evaluate(Evaluator& evaluator, const double* positions, freshet_domain_results& results) {
  const Held wanted = results.centroid_virials ? Held::unfolded : Held::points;
  if (held_ != wanted) {
    // This lets a caller keep an idle engine at little cost. New points make the back end allocate again.
    if (points_.numbers.empty()) evaluator.release();
    held_ = Held::nothing;
    evaluator.set_points(wanted == Held::unfolded ? unfold(points_) : points_);
    held_ = wanted;
  }
  const freshet_structure cluster{int64_t(points_.numbers.size()), nullptr, positions, {}, {}, 0, 0, 0};
  if (wanted == Held::points) {
    evaluator.evaluate(cluster, {{}, nullptr, exchange_}, results.common);
  } else if (entry_size_ == sizeof(double)) {
    evaluate_with_centroid_virials<double>(evaluator, points_, cluster, exchange_, results);
  } else {
    evaluate_with_centroid_virials<float>(evaluator, points_, cluster, exchange_, results);
  }
}

}  // namespace freshet
