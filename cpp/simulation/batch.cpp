#include "simulation/batch.hpp"

#include <algorithm>
#include <cmath>

namespace freshet {
namespace {

// An optimizer's step costs far less than a force call, so a few threads keep up with a GPU.
constexpr int kMaxThreads = 8, kStructuresPerTask = 8;

// One with no atoms still takes a place.
int64_t weight(const Relaxation& relaxation) { return std::max(1, relaxation.box().atoms); }

}  // namespace

Batch::Batch(Engine& engine, const freshet_batch_options& options)
    : engine_(engine),
      options_(options),
      needs_energy_(options.steps > 0 || !options.outputs || !*options.outputs),
      pool_(std::min(engine.host_threads(), kMaxThreads)),
      most_atoms_(options.atoms > 0 ? options.atoms : evaluator().backend().atoms_to_fill()) {
  const bool known = (options.optimizer == FRESHET_LBFGS || options.optimizer == FRESHET_FIRE) &&
                     options.cell_constraint >= FRESHET_FREE_CELL && options.cell_constraint <= FRESHET_CONSTANT_SHAPE;
  if (!known || options.steps < 0 || options.atoms < 0 || !(options.fmax >= 0) || !std::isfinite(options.pressure)) {
    fail(FRESHET_BAD_ARGUMENT,
         "A batch needs a known optimizer and cell constraint, a finite pressure, and no negative steps, atoms or "
         "fmax.");
  }
  for (const char* const* name = options.outputs; name && *name; ++name) {
    const NamedOutput* output = evaluator().model().output(*name);
    if (!output) fail(FRESHET_BAD_MODEL, "The model has no output '", *name, "'.");
    outputs_.push_back({*name, size_t(output->width), {}});
  }
}

Evaluator& Batch::evaluator() { return needs_energy_ ? engine_.for_structures() : engine_.for_outputs(); }

void Batch::add(const freshet_job& job) {
  check_size(job.structure.atoms);
  if (job.operations < 0) fail(FRESHET_BAD_ARGUMENT, "The number of symmetry operations is negative.");
  if (!std::isfinite(job.pressure)) fail(FRESHET_BAD_ARGUMENT, "A job's pressure must be finite.");
  auto relaxation = std::make_unique<Relaxation>(job, options_);
  if (relaxation->has_ended()) return ended_.push_back(std::move(relaxation));
  queue_.push_back(std::move(relaxation));
  queued_atoms_ += weight(*queue_.back());
}

freshet_batch_state Batch::inspect() const {
  return {queued_atoms_ + int64_t(ended_.size()) < most_atoms_, atom_steps_};
}

const std::vector<freshet_outcome>& Batch::advance(const Interrupt& interrupt) {
  while (ended_.empty() && !queue_.empty()) {
    interrupt.poll();
    step(interrupt);
    set_aside_ended();
  }
  outcomes_.clear();
  for (const auto& relaxation : ended_) outcomes_.push_back(relaxation->outcome());
  reported_ = std::move(ended_);
  ended_.clear();
  return outcomes_;
}

// A structure that fails takes no other with it: they have not moved, and are evaluated again without it.
void Batch::step(const Interrupt& interrupt) {
  const size_t count = gather();
  Evaluator& evaluator = this->evaluator();
  try {
    evaluator.set_atoms(numbers_.data(), numbers_.size());
    evaluator.evaluate({positions_.data(), boxes_.data(), int(count)}, {interrupt, nullptr, nullptr}, false);
    for (NamedRows& output : outputs_) {
      output.rows.resize(numbers_.size() * output.width);
      evaluator.read_output(output.name, int64_t(numbers_.size()), output.rows.data());
    }
  } catch (const BadStructure& error) {
    return queue_[error.index]->fail(error.what());
  } catch (const OutOfMemory& error) {
    if (count == 1) return queue_.front()->fail(error.what());
    // Less than the estimate, because the structures that come next may be denser.
    const auto atoms = int64_t(numbers_.size());
    most_atoms_ = std::max<int64_t>(1, std::clamp(error.atoms_that_fit, atoms / 8, atoms) * 9 / 10);
    return;
  }
  atom_steps_ += int64_t(numbers_.size());
  evaluator.deliver(results_.data());
  for (size_t s = 0, first = 0; s < count; first += boxes_[s++].atoms) {
    queue_[s]->take_outputs(outputs_, first);
    if (evaluator.model().energy < 0) results_[s].energy = NAN;
  }
  const auto advance = [&](int begin, int end, int) {
    for (int s = begin; s < end; ++s) queue_[s]->advance(results_[s], options_, evaluator);
  };
  if (count <= kStructuresPerTask) return advance(0, int(count), 0);
  pool_.run_ranges(int(count), kStructuresPerTask, {}, advance);
}

size_t Batch::gather() {
  numbers_.clear();
  positions_.clear();
  boxes_.clear();
  results_.clear();
  int64_t atoms = 0;
  for (const auto& relaxation : queue_) {
    atoms += weight(*relaxation);
    if (atoms > most_atoms_ && !boxes_.empty()) break;
    numbers_.insert(numbers_.end(), relaxation->numbers().begin(), relaxation->numbers().end());
    positions_.insert(positions_.end(), relaxation->positions().begin(), relaxation->positions().end());
    boxes_.push_back(relaxation->box());
    results_.push_back(relaxation->destination());
  }
  return boxes_.size();
}

void Batch::set_aside_ended() {
  const auto launched = queue_.begin() + boxes_.size();
  for (auto member = queue_.begin(); member != launched; ++member) {
    if (!(*member)->has_ended()) continue;
    queued_atoms_ -= weight(**member);
    ended_.push_back(std::move(*member));
  }
  queue_.erase(std::remove(queue_.begin(), launched, nullptr), launched);
}

}  // namespace freshet
