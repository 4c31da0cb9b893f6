#pragma once

#include <optional>
#include <string>

#include "engine/evaluator.hpp"
#include "math/springs.hpp"
#include "simulation/cell_filter.hpp"
#include "simulation/collapse_check.hpp"
#include "simulation/optimizers.hpp"

namespace freshet {

// A model's output, for all atoms of a force call.
struct NamedRows {
  std::string name;
  size_t width;
  Vector rows;
};

// One structure on its way to a minimum.
class Relaxation {
 public:
  Relaxation(const freshet_job& job, const freshet_batch_options& options);

  // What is to be evaluated next.
  const std::vector<int32_t>& numbers() const { return numbers_; }
  const Vector& positions() const { return next_positions_; }
  const Box& box() const { return next_box_; }
  // Where that evaluation's arrays go.
  freshet_results destination();

  // Comes before advance(). The structure begins at the call's atom `first`.
  void take_outputs(const std::vector<NamedRows>& outputs, size_t first);
  // Takes the evaluation, and either ends or takes a step.
  void advance(const freshet_results& results, const freshet_batch_options& options, const Evaluator& evaluator);
  void fail(const std::string& reason);
  bool has_ended() const { return ended_; }
  // Points into this object.
  freshet_outcome outcome();

 private:
  struct Outputs {
    std::vector<Vector> rows;
    std::vector<const double*> starts;

    const double* const* view();
  };
  struct Frame {
    Box box;
    Vector positions, energies, forces;
    freshet_results results;
    Outputs outputs;
  };

  Vector constrained_forces(const Vector& given) const;
  Cell symmetric_virial(const Cell& of_springs) const;
  Vector coordinates() const;
  void move_to(Vector coordinates);
  void go_on_checking();
  void end_with(std::string error);

  int64_t label_, most_steps_;
  double pressure_;
  std::vector<int32_t> numbers_, images_;
  std::vector<Cell> rotations_;
  std::vector<uint8_t> fixed_;
  std::vector<Spring> springs_;
  std::optional<CellFilter> filter_;
  std::unique_ptr<Optimizer> optimizer_;
  std::optional<CollapseCheck> collapse_check_;  // once the steps are over
  Box box_, next_box_, start_box_;
  Vector positions_, next_positions_, start_positions_, energies_, forces_;
  freshet_results results_{};
  Outputs outputs_;
  std::vector<Frame> frames_;                // if trajectories are kept
  std::vector<freshet_outcome> trajectory_;  // points into them
  int64_t evaluations_ = 0;
  bool ended_ = false, converged_ = false;
  std::string error_;
};

}  // namespace freshet
