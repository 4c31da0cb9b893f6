#pragma once

#include <optional>

#include "engine/domain.hpp"

namespace freshet {

// Evaluates whole structures, or one domain of a larger system.
class Engine {
 public:
  Engine(const Models& models, const freshet_options& options);

  void compute(const freshet_structure& structure, freshet_results& results, const Interrupt& interrupt);
  // See freshet_committee_compute.
  static void compute(const std::vector<Engine*>& committee, const freshet_structure& structure,
                      freshet_results* results, const Interrupt& interrupt);
  void compute_output(const freshet_structure& structure, const char* name, double* rows, const Interrupt& interrupt);
  void read_output(const char* name, int64_t atoms, double* rows) { evaluator_.read_output(name, atoms, rows); }
  void compute_gradient(const freshet_structure& structure, const double* weights, double* gradient,
                        const Interrupt& interrupt);
  void set_system(const freshet_system& system);
  // Ends the domain, if there is one.
  Evaluator& for_structures();
  // The same, for a model that need not have an energy.
  Evaluator& for_outputs();
  // For the domains that are set from now on. It may be null.
  void use_halo(std::shared_ptr<halo::Halo> halo) { halo_ = std::move(halo); }
  // The size of the widest row that its domains exchange.
  size_t halo_row_bytes();
  std::optional<int> gpu() const { return backend_ == FRESHET_CUDA ? std::optional(gpu_) : std::nullopt; }
  void set_domain(const freshet_domain& domain);
  void compute_domain(const double* positions, freshet_domain_results& results);
  freshet_engine_state inspect() const { return evaluator_.inspect(); }
  int host_threads() const { return host_threads_; }

 private:
  void require_energy() const;

  Evaluator evaluator_;
  freshet_backend backend_;
  bool float64_;
  int gpu_, host_threads_;
  std::optional<int> halo_width_;
  std::shared_ptr<halo::Halo> halo_;
  std::optional<Domain> domain_;
};

}  // namespace freshet
