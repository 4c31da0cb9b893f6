#include "engines.hpp"

#include "refusal.hpp"

namespace freshet_lammps {
namespace {

// Smaller arrays are kept, since allocating them again would take longer than a step.
constexpr int64_t kBytesWorthFreeing = int64_t(64) << 20;

// An engine frees its arrays when it evaluates a domain with no points.
void free_arrays(freshet_engine* engine) {
  if (!engine || freshet_engine_inspect(engine).memory < kBytesWorthFreeing) return;
  const freshet_domain nothing{};
  freshet_domain_results results{};
  if (freshet_engine_set_domain(engine, &nothing) != FRESHET_OK ||
      freshet_engine_compute_domain(engine, nullptr, &results) != FRESHET_OK) {
    refuse(freshet_error());
  }
}

}  // namespace

bool Engines::select(bool float64, const freshet_model* model, const EngineSettings& settings, const Ranks& ranks,
                     std::vector<std::string>& warnings) {
  if (float64 == float64_ && in_use()) return false;
  ranks.all_or_none([&] { free_arrays(in_use()); });
  if (!engines_[float64]) {
    std::vector<std::string> doubts;
    engines_[float64] = make_engine(model, settings, float64, ranks, doubts);
    if (!has_warned_) warnings.insert(warnings.end(), doubts.begin(), doubts.end());
    has_warned_ |= !doubts.empty();
  }
  float64_ = float64;
  return true;
}

double Engines::memory() const {
  double bytes = 0;
  for (const Engine& engine : engines_) bytes += engine ? double(freshet_engine_inspect(engine.get()).memory) : 0;
  return bytes;
}

}  // namespace freshet_lammps
