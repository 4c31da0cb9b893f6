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
  if (float64 == float64_ && selected_) return false;
  selected_ = false;
  ranks.all_or_none([&] {
    for (const Engine& engine : sets_[float64_].members) free_arrays(engine.get());
    if (sets_[float64_].dispersion_memory() >= kBytesWorthFreeing) sets_[float64_].dispersion.reset();
  });
  if (sets_[float64].members.empty()) {
    std::vector<std::string> doubts;
    Set made;
    made.members.push_back(make_engine(committee[0], settings, float64, ranks, doubts, made.options));
    ranks.all_or_none([&] {
      for (size_t m = 1; m < committee.size(); ++m) made.members.push_back(create_engine(committee[m], made.options));
    });
    sets_[float64] = std::move(made);
    if (!has_warned_) warnings.insert(warnings.end(), doubts.begin(), doubts.end());
    has_warned_ |= !doubts.empty();
  }
  Set& set = sets_[float64];
  ranks.all_or_none([&] {
    if (!committee.dispersion() || set.dispersion) return;
    freshet_dispersion_engine* engine;
    create_with(set.options, [&](const freshet_options* options) {
      return freshet_dispersion_engine_create(committee.dispersion(), options, &engine);
    });
    set.dispersion.reset(engine);
  });
  float64_ = float64;
  selected_ = true;
  return true;
}

double Engines::memory() const {
  double bytes = 0;
  for (const Set& set : sets_) {
    for (const Engine& engine : set.members) bytes += double(freshet_engine_inspect(engine.get()).memory);
    bytes += double(set.dispersion_memory());
  }
  return bytes;
}

}  // namespace freshet_lammps
