#include "plan/schedule.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <map>
#include <set>

namespace freshet {
namespace {

// Saving less than this is not worth any time.
constexpr size_t kBytesWorthRecomputing = size_t(64) << 20;

template <class AnyStep>
auto buffers_of(AnyStep& step) {
  return std::array{&step.input,         &step.output,         &step.divisor,
                    &step.input_adjoint, &step.output_adjoint, &step.divisor_adjoint};
}

// The first stage's backward steps, after those forward steps that give them their values again, in new buffers.
std::vector<Step> recomputing_first_stage(const Program& program, std::vector<int>& widths) {
  const Stage& stage = program.stages.front();
  std::set<int> private_values;
  for (const Step& step : stage.forward) private_values.insert(step.output);
  private_values.erase(program.energy);
  for (size_t later = 1; later < program.stages.size(); ++later) {
    for (const Step& step : program.stages[later].forward) {
      for (const int* buffer : buffers_of(step)) private_values.erase(*buffer);
    }
  }

  std::map<int, int> copies;
  const auto using_copies = [&](Step step) {
    for (int* buffer : buffers_of(step)) {
      if (!private_values.count(*buffer)) continue;
      if (copies.emplace(*buffer, int(widths.size())).second) widths.push_back(int(widths[*buffer]));
      *buffer = copies[*buffer];
    }
    return step;
  };
  std::vector<Step> steps;
  for (const Step& step : stage.backward) steps.push_back(using_copies(step));
  for (auto step = stage.forward.rbegin(); step != stage.forward.rend(); ++step) {
    if (copies.count(step->output)) steps.insert(steps.begin(), using_copies(*step));
  }
  return steps;
}

struct Life {
  int first_pass = INT_MAX, last_pass = -1, first_step = INT_MAX, last_step = -1;
};

std::vector<Life> find_lives(const Program& program, const std::vector<Pass>& passes, size_t buffers) {
  std::vector<Life> lives(buffers);
  int clock = 0;
  for (int pass = 0; pass < int(passes.size()); ++pass) {
    for (const Step& step : passes[pass].steps) {
      for (const int* buffer : buffers_of(step)) {
        if (*buffer < 0) continue;
        Life& life = lives[*buffer];
        life = {std::min(life.first_pass, pass), pass, std::min(life.first_step, clock), clock};
      }
      ++clock;
    }
  }
  lives[program.energy].last_pass = int(passes.size());
  return lives;
}

// Widest first, each buffer takes the lowest place that is free for all of its life.
void place_buffers(Schedule& schedule, const std::vector<Life>& lives) {
  std::vector<Buffer>& buffers = schedule.buffers;
  std::vector<int> order, placed;
  for (int id = 0; id < int(lives.size()); ++id) {
    buffers[id].whole |= lives[id].last_pass > lives[id].first_pass;
    if (lives[id].last_step >= 0) order.push_back(id);
  }
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return buffers[a].stride > buffers[b].stride; });
  for (const int id : order) {
    Buffer& buffer = buffers[id];
    for (const int other : placed) {
      const Life &a = lives[id], &b = lives[other];
      const bool apart = buffer.whole ? a.last_pass < b.first_pass || b.last_pass < a.first_pass
                                      : a.last_step < b.first_step || b.last_step < a.first_step;
      if (apart || buffers[other].whole != buffer.whole) continue;
      if (buffer.offset + buffer.stride <= buffers[other].offset) break;
      buffer.offset = std::max(buffer.offset, buffers[other].offset + buffers[other].stride);
    }
    const auto is_lower = [&](int a, int b) { return buffers[a].offset < buffers[b].offset; };
    placed.insert(std::upper_bound(placed.begin(), placed.end(), id, is_lower), id);
    int& width = buffer.whole ? schedule.whole_width : schedule.tile_width;
    width = std::max(width, buffer.offset + buffer.stride);
  }
}

void add_once(std::vector<int>& buffers, int buffer) {
  if (std::find(buffers.begin(), buffers.end(), buffer) == buffers.end()) buffers.push_back(buffer);
}

Schedule arrange(const Program& program, bool recompute, int padding) {
  Schedule schedule;
  std::vector<Pass>& passes = schedule.passes;
  std::vector<int> widths = program.widths;
  const int last = int(program.stages.size()) - 1;
  for (const Stage& stage : program.stages) passes.push_back({stage.forward, {}, {}, {}});
  for (int stage = last; stage >= 0; --stage) {
    // The last stage turns round within each tile, so none of its values is kept.
    if (stage < last) passes.emplace_back();
    const bool again = recompute && stage == 0 && stage < last;
    for (const Step& step : again ? recomputing_first_stage(program, widths) : program.stages[stage].backward) {
      passes.back().steps.push_back(step);
    }
  }
  const std::vector<Life> lives = find_lives(program, passes, widths.size());
  for (const int width : widths) schedule.buffers.push_back({false, 0, width + padding});
  for (Pass& pass : passes) {
    for (const Step& step : pass.steps) {
      if (!std::holds_alternative<Convolution>(program.kernels[step.kernel]) || step.input < 0) continue;
      add_once(step.backward ? pass.returned : pass.received, step.backward ? step.input_adjoint : step.input);
    }
    for (const int buffer : pass.returned) {
      passes[lives[buffer].first_pass].cleared.push_back(buffer);
      schedule.buffers[buffer].whole = true;
    }
  }
  place_buffers(schedule, lives);
  return schedule;
}

}  // namespace

Schedule make_schedule(const Program& program, size_t atoms, size_t entry_size, int padding) {
  Schedule fast = arrange(program, false, padding), lean = arrange(program, true, padding);
  const int saved = fast.whole_width - lean.whole_width;
  return 4 * saved > fast.whole_width && saved * atoms * entry_size > kBytesWorthRecomputing ? lean : fast;
}

std::vector<Run> cut_into_runs(const std::vector<int>& species, int atoms, int longest) {
  std::vector<Run> runs;
  for (auto begin = species.begin(), last = begin + atoms; begin != last;) {
    const auto end = std::upper_bound(begin, last, *begin);
    for (auto pieces = (end - begin + longest - 1) / longest; pieces > 0; --pieces) {
      runs.push_back({int(begin - species.begin()), int((end - begin) / pieces), *begin});
      begin += runs.back().count;
    }
  }
  return runs;
}

}  // namespace freshet
