#include "plan/passes.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace freshet {
namespace {

template <class Kind>
bool is(const Program& program, const Step& step) {
  return std::holds_alternative<Kind>(program.kernels[step.kernel]);
}

// Makes `steps` read new copies of the `dropped` values, and returns the steps of `forward` that write those copies.
std::vector<Step> compute_again(const std::vector<Step>& forward, const std::set<int>& dropped,
                                std::vector<Step>& steps, std::vector<int>& originals) {
  std::map<int, int> copies;
  const auto use_copies = [&](Step& step) {
    for (int* buffer : buffers_of(step)) {
      if (!dropped.count(*buffer)) continue;
      if (copies.emplace(*buffer, int(originals.size())).second) originals.push_back(int(originals[*buffer]));
      *buffer = copies[*buffer];
    }
  };
  for (Step& step : steps) use_copies(step);
  std::vector<Step> again;
  for (auto step = forward.rbegin(); step != forward.rend(); ++step) {
    if (copies.count(step->output.value)) use_copies(*again.insert(again.begin(), *step));
  }
  return again;
}

// It is not stage 0 if the first convolution's input must be computed, as from a charge and spin.
int stage_of_first_layer(const Program& program) {
  const auto is_layer = [&](const Step& step) { return step.on_edges || is<Convolution>(program, step); };
  for (int stage = 0; stage < int(program.stages.size()); ++stage) {
    const std::vector<Step>& steps = program.stages[stage].forward;
    if (std::any_of(steps.begin(), steps.end(), is_layer)) return stage;
  }
  return 0;
}

std::set<int> values_of_stage_alone(const Program& program, size_t stage) {
  std::set<int> values;
  for (const Step& step : program.stages[stage].forward) values.insert(step.output.value);
  for (const int output : program.outputs) values.erase(output);
  for (size_t other = 0; other < program.stages.size(); ++other) {
    if (other == stage) continue;
    for (const Step& step : program.stages[other].forward) {
      for (const int* buffer : buffers_of(step)) values.erase(*buffer);
    }
  }
  return values;
}

// The values of a stage that follow, without edges, from what the backward sweep keeps anyway.
std::set<int> cheap_values(const Program& program, size_t stage) {
  std::set<int> kept, cheap, costly;
  for (size_t other = 0; other < program.stages.size(); ++other) {
    for (const Step& step : program.stages[other].backward) {
      if (!step.backward || is<Convolution>(program, step)) continue;
      kept.insert(step.output.value);
      for (const Operand& input : step.inputs) kept.insert(input.value);
    }
    for (const Step& step : program.stages[other].forward) {
      if (other != stage) costly.insert(step.output.value);
    }
  }
  for (const Step& step : program.stages[stage].forward) {
    const auto at_hand = [&](const Operand& input) {
      return kept.count(input.value) || (cheap.count(input.value) && !costly.count(input.value));
    };
    const Kernel& kernel = program.kernels[step.kernel];
    const bool local = !step.on_edges && !reads_edges(kernel) && !sums_over_structures(kernel);
    (local && std::all_of(step.inputs.begin(), step.inputs.end(), at_hand) ? cheap : costly).insert(step.output.value);
  }
  for (const std::set<int>* excluded : {&kept, &costly}) {
    for (const int buffer : *excluded) cheap.erase(buffer);
  }
  return cheap;
}

std::set<int> dropped_edge_values(const Program& program, const Stage& stage, KeptEdges kept) {
  std::set<int> values;
  for (const Step& step : stage.forward) {
    if (kept == KeptEdges::none && program.on_edges[step.output.value / 2]) values.insert(step.output.value);
    const auto* frames = std::get_if<FrameKernel>(&program.kernels[step.kernel]);
    if (kept == KeptEdges::all_but_weights && frames && frames->kind == FrameKernel::Kind::rotate && !frames->weighting)
      values.insert(step.inputs[1].value);
  }
  return values;
}

// A pass with values of edges first gives each edge a row, and at its end hands on the rows' adjoints.
void set_up_edges(const Program& program, Pass& pass) {
  bool backward = false;
  for (const Step& step : pass.steps) {
    pass.has_edge_values |= step.on_edges;
    backward |= step.on_edges && step.backward;
  }
  if (pass.has_edge_values) pass.steps.insert(pass.steps.begin(), Step{program.edge_setup});
  if (backward && is<EdgeSetup>(program, pass.steps.front())) pass.steps.push_back({program.edge_setup, true});
}

// Ghosts' rows are fetched only once, so domains exchange alike whether or not they compute the first layer again.
void note_work_across_tiles(const Program& program, Pass& pass, std::set<int>& fetched) {
  std::set<int> returned;
  for (const Step& step : pass.steps) {
    if (sums_over_structures(program.kernels[step.kernel])) {
      step.backward ? pass.summed_adjoints.push_back(step.output.adjoint)
                    : pass.summed_values.push_back(step.output.value);
    }
    if (!reads_edges(program.kernels[step.kernel])) continue;
    pass.reads_edges = true;
    pass.writes_edge_adjoints |= step.backward;
    if (step.inputs.empty() || !reads_senders(program.kernels[step.kernel])) continue;
    const Operand& input = step.inputs[0];
    if (!step.backward && fetched.insert(input.value).second) pass.received.push_back(input.value);
    if (step.backward && returned.insert(input.adjoint).second) pass.returned.push_back(input.adjoint);
  }
}

}  // namespace

std::vector<Pass> order_steps(const Program& program, Recompute recompute, std::vector<int>& originals) {
  std::vector<Pass> passes;
  for (const Stage& stage : program.stages) passes.push_back({stage.forward});
  // The last stage turns round within each tile, so none of its values is kept.
  const std::vector<Step>& turn = program.stages.back().backward;
  passes.back().steps.insert(passes.back().steps.end(), turn.begin(), turn.end());

  for (int stage = int(program.stages.size()) - 2; stage >= 0; --stage) {
    std::vector<Step> steps = program.stages[stage].backward;
    std::set<int> dropped = dropped_edge_values(program, program.stages[stage], recompute.kept_edges);
    const bool may_split = dropped.empty();
    // Where the edges' messages are computed again anyway, what the atoms make of them costs little more.
    const bool has_frames =
        std::any_of(steps.begin(), steps.end(), [&](const Step& step) { return is<FrameKernel>(program, step); });
    if ((has_frames && recompute.kept_edges == KeptEdges::none) ||
        (recompute.first_stage && stage <= stage_of_first_layer(program)))
      dropped.merge(values_of_stage_alone(program, stage));
    const std::vector<Step> own = compute_again(program.stages[stage].forward, dropped, steps, originals);
    steps.insert(steps.begin(), own.begin(), own.end());
    if (stage > 0 && recompute.sent_features) {
      const std::vector<Step> again =
          compute_again(program.stages[stage - 1].forward, cheap_values(program, stage - 1), steps, originals);
      // What the steps up to the last gate read is dead before the features come back to life.
      const auto rest = std::find_if(steps.rbegin(), steps.rend(), [&](const Step& step) {
                          return !is<Map>(program, step) && !is<Convolution>(program, step);
                        }).base();
      const auto convolves = [&](const Step& step) { return is<Convolution>(program, step); };
      if (may_split && !again.empty() && std::none_of(steps.begin(), rest, convolves)) {
        passes.push_back({{steps.begin(), rest}});
        steps.erase(steps.begin(), rest);
      }
      if (!again.empty()) passes.push_back({again});
    }
    passes.push_back({steps});
  }
  std::set<int> fetched;
  for (Pass& pass : passes) {
    set_up_edges(program, pass);
    note_work_across_tiles(program, pass, fetched);
  }
  return passes;
}

}  // namespace freshet
