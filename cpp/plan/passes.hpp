// The order of a program's steps, and which values are computed twice instead of being kept.
#pragma once

#include "plan/program.hpp"

namespace freshet {

// Steps that run tile by tile. A pass starts when the one before has finished with every tile.
struct Pass {
  std::vector<Step> steps;
  std::vector<int> received{};  // buffers whose rows for other domains' atoms are needed first
  std::vector<int> returned{};  // adjoints that edges add to, whose rows for other domains' atoms go back afterwards
  std::vector<int> cleared{};   // buffers to zero first
  // Buffers in which each row becomes the sum of its structure's: adjoints first, and values afterwards.
  std::vector<int> summed_adjoints{}, summed_values{};
  bool has_edge_values = false, reads_edges = false, writes_edge_adjoints = false;
};

// Which values of edges the backward sweep finds as the forward sweep left them. They take memory for every edge.
enum class KeptEdges { none, all_but_weights, all };

struct Recompute {
  bool first_stage;    // all of its values; that repeats one convolution, the cheapest
  bool sent_features;  // the convolutions' inputs; a domain would have to exchange them again
  KeptEdges kept_edges = KeptEdges::none;
};

// Values that are computed again get buffers of their own, which are added to `originals`. That has, for each
// buffer, the one of the program's of which it is a copy.
std::vector<Pass> order_steps(const Program& program, Recompute recompute, std::vector<int>& originals);

template <class AnyStep>
auto buffers_of(AnyStep& step) {
  std::vector buffers{&step.output.value, &step.output.adjoint};
  for (auto& input : step.inputs) buffers.insert(buffers.end(), {&input.value, &input.adjoint});
  return buffers;
}

}  // namespace freshet
