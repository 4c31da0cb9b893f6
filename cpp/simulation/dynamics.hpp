#pragma once

#include "engine/engine.hpp"

namespace freshet {

// Replicas that move together. See freshet_dynamics.
class Dynamics {
 public:
  Dynamics(Engine& engine, const freshet_dynamics_options& options);

  void add(const freshet_replica& replica);
  void run(int64_t until, const Interrupt& interrupt);
  void read(int64_t index, freshet_frame& frame);

 private:
  Motion motion() { return {integrator_, replicas_.data(), particles_.data(), next_positions_.data()}; }
  bool must_step(int64_t until) const;
  void take_next_cells();
  void step_on_host(Evaluator& evaluator, int64_t until, const Interrupt& interrupt);
  void run_on_device(int64_t until, const Interrupt& interrupt);
  [[noreturn]] void fail_replica(int index, const std::string& reason) const;

  Engine& engine_;
  Integrator integrator_;
  bool holds_centre_of_mass_;
  std::vector<Replica> replicas_;
  std::vector<Particle> particles_;
  std::vector<double> next_positions_;
  std::vector<int32_t> numbers_;
  std::vector<Box> boxes_;
  std::vector<Grid> grids_;
  Resident* device_ = nullptr;  // if set, it has held the present state since the evaluator's `uses_`
  int64_t uses_ = 0;
  bool list_is_due_ = true;
};

}  // namespace freshet
