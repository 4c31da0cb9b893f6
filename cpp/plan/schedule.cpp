#include "plan/schedule.hpp"

#include <algorithm>
#include <climits>
#include <numeric>

namespace freshet {
namespace {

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
  for (const int output : program.outputs) lives[output].last_pass = int(passes.size());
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
      if (apart || buffers[other].whole != buffer.whole || buffers[other].on_edges != buffer.on_edges) continue;
      if (buffer.offset + buffer.stride <= buffers[other].offset) break;
      buffer.offset = std::max(buffer.offset, buffers[other].offset + buffers[other].stride);
    }
    const auto is_lower = [&](int a, int b) { return buffers[a].offset < buffers[b].offset; };
    placed.insert(std::upper_bound(placed.begin(), placed.end(), id, is_lower), id);
    int& width = buffer.on_edges ? (buffer.whole ? schedule.kept_edge_width : schedule.edge_width)
                                 : (buffer.whole ? schedule.whole_width : schedule.tile_width);
    width = std::max(width, buffer.offset + buffer.stride);
  }
}

}  // namespace

Schedule make_schedule(const Program& program, Recompute recompute, int padding) {
  Schedule schedule;
  std::vector<int> originals(program.widths.size());
  std::iota(originals.begin(), originals.end(), 0);
  schedule.passes = order_steps(program, recompute, originals);
  const std::vector<Life> lives = find_lives(program, schedule.passes, originals.size());
  for (const int id : originals) {
    schedule.buffers.push_back({false, program.on_edges[id / 2], 0, program.widths[id] + padding});
  }
  for (const Pass& pass : schedule.passes) {
    for (const int id : pass.summed_values) schedule.buffers[id].whole = true;
    int exact_width = 0;
    for (const int id : pass.returned) {
      schedule.passes[lives[id].first_pass].cleared.push_back(id);
      schedule.buffers[id].whole = true;
      schedule.buffers[id].exact_offset = exact_width;
      exact_width += 2 * schedule.buffers[id].stride;
    }
    schedule.exact_width = std::max(schedule.exact_width, exact_width);
  }
  place_buffers(schedule, lives);
  return schedule;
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

std::vector<Run> cut_at_mixtures(const std::vector<Run>& runs, const Composition& composition) {
  if (composition.mixtures.size() <= 1) return runs;
  std::vector<Run> pieces;
  for (const Run& run : runs) {
    for (int atom = run.first; atom < run.first + run.count; ++atom) {
      if (atom == run.first || composition.mixture_of_atom(atom) != composition.mixture_of_atom(atom - 1)) {
        pieces.push_back({atom, 0, run.species});
      }
      ++pieces.back().count;
    }
  }
  return pieces;
}

}  // namespace freshet
