#include "engines.hpp"

#include "refusal.hpp"

namespace freshet_lammps {
namespace {

// Smaller arrays are kept, since allocating them again would take longer than a step.
constexpr int64_t kBytesWorthFreeing = int64_t(64) << 20;

// An engine frees its arrays when it evaluates a domain with no points.
void free_arrays(freshet_engine* engine) {
  if (freshet_engine_inspect(engine).memory < kBytesWorthFreeing) return;
  const freshet_domain nothing{};
  freshet_domain_results results{};
  if (freshet_engine_set_domain(engine, &nothing) != FRESHET_OK ||
      freshet_engine_compute_domain(engine, nullptr, &results) != FRESHET_OK) {
    refuse(freshet_error());
  }
}

}  // namespace

bool Engines::select(bool float64, const Committee& committee, const EngineSettings& settings, const Ranks& ranks,
                     std::vector<std::string>& warnings) {
  if (float64 == float64_ && !sets_[float64].members.empty()) return false;
  ranks.all_or_none([&] {
    for (const Engine& engine : sets_[float64_].members) free_arrays(engine.get());
  });
  if (sets_[float64].members.empty()) {
    std::vector<std::string> doubts;
    freshet_options options;
    Set made;
    made.members.push_back(make_engine(committee[0], settings, float64, ranks, doubts, options));
    ranks.all_or_none([&] {
      for (size_t m = 1; m < committee.size(); ++m) made.members.push_back(create_engine(committee[m], options));
    });
    sets_[float64] = std::move(made);
    if (!has_warned_) warnings.insert(warnings.end(), doubts.begin(), doubts.end());
    has_warned_ |= !doubts.empty();
  }
  float64_ = float64;
  return true;
}

double Engines::memory() const {
  double bytes = 0;
  for (const Set& set : sets_) {
    for (const Engine& engine : set.members) bytes += double(freshet_engine_inspect(engine.get()).memory);
  }
  return bytes;
}

}  // namespace freshet_lammps
