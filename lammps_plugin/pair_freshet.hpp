#pragma once

#include "callback_failure.hpp"
#include "deviations.hpp"
#include "dispersion.hpp"
#include "engines.hpp"
#include "exclusions.hpp"
#include "halo.hpp"
#include "pair.h"
#include "precision.hpp"
#include "whole_system.hpp"

namespace freshet_lammps {

class PairFreshet : public LAMMPS_NS::Pair {
 public:
  explicit PairFreshet(LAMMPS_NS::LAMMPS* lammps);
  ~PairFreshet() override;

  void settings(int count, char** words) override;
  void coeff(int count, char** words) override;
  void init_style() override;
  double init_one(int i, int j) override;
  // fix adapt calls this after it has changed `scale`. Pair's own would ask for the cutoffs of NULL types.
  void reinit() override {}
  void* extract(const char* name, int& dimensions) override;
  void add_tally_callback(LAMMPS_NS::Compute*) override;
  void compute(int eflag, int vflag) override;
  void finish() override;
  double memory_usage() override;

  int pack_forward_comm(int count, int* list, double* buffer, int, int*) override {
    return halo_.pack_forward(count, list, buffer);
  }
  void unpack_forward_comm(int count, int first, double* buffer) override {
    halo_.unpack_forward(count, first, buffer);
  }
  int pack_reverse_comm(int count, int first, double* buffer) override {
    return halo_.pack_reverse(count, first, buffer);
  }
  void unpack_reverse_comm(int count, int* list, double* buffer) override { halo_.unpack_reverse(count, list, buffer); }

  bool is_committee() const { return committee_.size() > 1; }
  const Deviations& deviations() const { return deviations_; }

 private:
  // What this rank has spent in the steps of a run.
  struct Costs {
    double evaluations = 0, core_seconds = 0, bytes_sent = 0, dispersion_bytes_sent = 0;
    bool all_float64 = true;
  };

  void on_all_ranks(const std::function<void()>& action);
  [[noreturn]] void fail_on_this_rank(const std::string& message);
  void drop_engines();
  void check_type_pairs() const;
  double common_scale() const;
  void follow_atoms();
  bool evaluate(const Precision::Choice& choice);
  void connect_halo();
  freshet_status set_domain();
  bool went_well(freshet_status status);
  bool any_rank_failed(freshet_status status);
  void tally_all(double scale);
  void sum_into_owners(const freshet_domain_results& results);
  void tally(const freshet_domain_results& results, size_t count, double factor);
  static int exchange(void* pair, freshet_direction direction, void* rows, int32_t width) noexcept;

  Settings settings_;
  Committee committee_;
  TypeElements elements_;
  Engines engines_;
  Precision precision_;
  std::string logged_precision_, logged_route_;
  double** scale_ = nullptr;  // [i][j >= i], for fix adapt
  double electron_volt_ = 1;
  std::vector<std::string> warnings_;  // rank 0's, not yet shown
  bool masses_checked_ = false;
  std::vector<std::vector<char>> pair_is_ours_;  // [i][j >= i]: pair_style hybrid may give it to another style

  bool initialised_ = false, surveyed_ = false, domain_is_set_ = false;
  Points points_;
  Exclusions exclusions_;
  std::vector<int> types_;
  Halo halo_{this};
  CallbackFailure exchange_failure_;
  bool may_fall_back_ = false;  // from this evaluation to one in float32
  // The same on all ranks: why this evaluation failed on some, and the cause among those that float32 is no cure for.
  std::string failure_, fatal_failure_;
  std::vector<Results> results_;  // of each member
  WholeSystem whole_system_{[this] { return any_rank_failed(FRESHET_OK); }};
  Deviations deviations_;
  Dispersion dispersion_;
  double dispersion_energy_ = 0;  // for compute pair
  Costs costs_;
};

}  // namespace freshet_lammps
