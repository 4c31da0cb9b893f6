#pragma once

#include <deque>

#include "engine/engine.hpp"
#include "simulation/relaxation.hpp"
#include "support/thread_pool.hpp"

namespace freshet {

// Structures that share each force call. See freshet_batch.
class Batch {
 public:
  Batch(Engine& engine, const freshet_batch_options& options);

  void add(const freshet_job& job);
  const std::vector<freshet_outcome>& advance(const Interrupt& interrupt);
  freshet_batch_state inspect() const;

 private:
  Evaluator& evaluator();
  void step(const Interrupt& interrupt);
  size_t gather();
  void set_aside_ended();

  Engine& engine_;
  freshet_batch_options options_;
  bool needs_energy_;
  std::vector<NamedRows> outputs_;
  ThreadPool pool_;
  int64_t most_atoms_, queued_atoms_ = 0, atom_steps_ = 0;
  std::deque<std::unique_ptr<Relaxation>> queue_;  // each call takes as many from its front as fit
  std::vector<std::unique_ptr<Relaxation>> ended_, reported_;
  std::vector<freshet_outcome> outcomes_;
  std::vector<int32_t> numbers_;
  std::vector<double> positions_;
  std::vector<Box> boxes_;
  std::vector<freshet_results> results_;
};

}  // namespace freshet
