#pragma once

#include <map>

#include "engine/engine.hpp"
#include "simulation/motion_tables.hpp"

namespace freshet {

// Replicas that move together. See freshet_dynamics.
class Dynamics {
 public:
  Dynamics(Engine& engine, const freshet_dynamics_options& options);

  void add(const freshet_replica& replica);
  void run(int64_t until, const Interrupt& interrupt);
  void read(int64_t index, freshet_frame& frame);

 private:
  // A replica that has left the force calls, at its last complete step.
  struct Stopped {
    Setup setup;
    Replica replica;
    std::vector<Particle> particles;
    std::vector<int32_t> numbers;
    std::string error;  // empty unless it has broken down
  };

  Motion motion();
  bool must_step(int64_t until);
  void take_next_cells();
  void step_on_host(Evaluator& evaluator, int64_t until, const Interrupt& interrupt);
  void move_to_device(Evaluator& evaluator);
  void run_on_device(int64_t until, const Interrupt& interrupt);
  // These take a place among the running replicas.
  void stop(size_t place, std::string error);
  [[noreturn]] void break_down(size_t place, const std::string& reason);

  Engine& engine_;
  Integrator integrator_;
  bool free_centre_of_mass_;
  MotionTables tables_;
  // Of the replicas that are running.
  std::vector<Setup> setups_;
  std::vector<Replica> replicas_;
  std::vector<Particle> particles_;
  std::vector<double> next_positions_, variances_;
  std::vector<int32_t> numbers_;
  std::vector<Box> boxes_;
  std::vector<Grid> grids_;
  // By the order in which they were added.
  std::vector<bool> came_stopped_;
  std::map<int64_t, Stopped> stopped_;
  Resident* device_ = nullptr;  // if set, it has held the present state since the evaluator's `uses_`
  int64_t uses_ = 0;
  bool list_is_due_ = true;
};

}  // namespace freshet
