#include "plan/fusion.hpp"

#include <algorithm>

namespace freshet {
namespace {

const NormaliseRow* division_of(const Kernel& kernel) {
  const auto* rows = std::get_if<RowKernel>(&kernel);
  const auto* parts = rows ? std::get_if<std::vector<NormaliseRow>>(&rows->parts) : nullptr;
  return parts ? &parts->front() : nullptr;
}

// Null unless a sum over pairs writes the buffer.
PairSum* sum_that_writes(Program& program, int buffer) {
  for (const Stage& stage : program.stages) {
    for (const Step& step : stage.forward) {
      if (step.output.value == buffer) return std::get_if<PairSum>(&program.kernels[step.kernel]);
    }
  }
  return nullptr;
}

std::vector<Step>::iterator step_of(std::vector<Step>& steps, int kernel) {
  return std::find_if(steps.begin(), steps.end(), [&](const Step& step) { return step.kernel == kernel; });
}

// Returns whether the step is gone.
bool fuse(Program& program, Stage& stage, const Step& step) {
  const NormaliseRow* division = division_of(program.kernels[step.kernel]);
  const Step* reader = division ? only_reader(program, step.output.value) : nullptr;
  if (!reader || step_of(stage.forward, reader->kernel) == stage.forward.end()) return false;
  auto* polynomial = std::get_if<Polynomial>(&program.kernels[reader->kernel]);
  PairSum* density = sum_that_writes(program, step.inputs[1].value);
  if (!polynomial || !density || !only_reader(program, step.inputs[1].value, 1)) return false;
  const int panels = polynomial->channels / program.panel;
  if (panels > program.panel) return false;

  polynomial->division = *division;
  density->adjoint_parts = panels;
  const int dividing = step.kernel, contracting = reader->kernel;
  const Operand undivided = step.inputs[0], divisor = step.inputs[1];
  step_of(stage.forward, contracting)->inputs = {undivided, divisor};
  stage.forward.erase(step_of(stage.forward, dividing));
  if (const auto adjoint = step_of(stage.backward, dividing); adjoint != stage.backward.end()) {
    step_of(stage.backward, contracting)->inputs = {{undivided.value, adjoint->inputs[0].adjoint}, adjoint->inputs[1]};
    stage.backward.erase(adjoint);
  }
  return true;
}

}  // namespace

void fuse_divisions(Program& program) {
  for (Stage& stage : program.stages) {
    for (size_t i = 0; i < stage.forward.size();) i += !fuse(program, stage, stage.forward[i]);
  }
}

}  // namespace freshet
