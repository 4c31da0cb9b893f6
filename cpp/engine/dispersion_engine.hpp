#pragma once

#include "backends/dispersion_passes.hpp"
#include "freshet_dispersion.h"

namespace freshet {

// A model's D3, apart from the model.
struct DispersionTerm {
  Dispersion tables;
  std::vector<int32_t> elements;  // the atomic number of each row of the tables
  double model_cutoff;            // by which a cell counts as collapsed

  bool agrees_with(const DispersionTerm& other) const;
};

// Computes D3 for one process's atoms. See freshet_dispersion_domain.
class DispersionEngine {
 public:
  DispersionEngine(std::shared_ptr<const DispersionTerm> term, const freshet_options& options);

  void compute(const freshet_dispersion_domain& domain, freshet_domain_results& results);
  size_t memory() const { return passes_->memory(); }

 private:
  void order_atoms(const freshet_dispersion_domain& domain);
  bool follow(const freshet_structure& structure);
  void wrap(const freshet_structure& structure);
  void run(PairPass pass, std::vector<double>& values);
  void broadcast(const freshet_dispersion_domain& domain, std::vector<double>& values);
  void take_sums();
  void add_sums(freshet_domain_results& results);
  void add_to_centroid_virials(double* centroid_virials, double factor, const double* weights = nullptr) const;
  void finish_with_centroid_virials(const freshet_dispersion_domain& domain, freshet_domain_results& results);

  std::shared_ptr<const DispersionTerm> term_;
  std::unique_ptr<DispersionPasses> passes_;
  bool passes_ready_ = false;  // for these atoms; not after a failure
  std::vector<int32_t> numbers_;
  int64_t owned_ = 0;
  std::vector<int> order_;  // the caller's index of each of the composition's atoms
  Composition composition_;
  Grid grid_{};
  Cell cell_{};
  std::vector<Listing> listings_;
  std::vector<double> positions_, values_, callers_values_;
  Output sums_;
};

}  // namespace freshet
