#include "plan/program.hpp"

#include <algorithm>
#include <set>

#include "plan/kernels.hpp"

namespace freshet {
namespace {

int buffer_of(int value) { return 2 * value; }

Packing packing_of(const Blocks& blocks, int panel) {
  Packing packing;
  for (const Block& block : blocks) {
    for (int m = 0; m < block.components(); ++m) {
      for (int c = 0; c < block.channels || c % panel != 0; ++c) {
        packing.columns.push_back(c < block.channels ? packing.width++ : -1);
      }
    }
  }
  return packing;
}

class Lowering {
 public:
  Lowering(const Model& model, const Machine& machine)
      : machine_(machine),
        program_{&model, machine.panel, {}, {}, {}, buffer_of(model.energy), {}},
        layouts_(model.values),
        facts_(model.values.size()) {
    for (Blocks& blocks : layouts_) {
      program_.packings.push_back(packing_of(blocks, machine.panel));
      blocks = padded(blocks, machine.panel);
      program_.widths.insert(program_.widths.end(), 2, block_offsets(blocks).back());
    }
    for (const Operator& op : model.operators) {
      if (const auto* convolve = std::get_if<Convolve>(&op)) facts_[convolve->input].sent = true;
    }
  }

  Program run() && {
    const int setup = program_.model->pair_basis ? add_kernel(EdgeSetup{0}) : -1;
    if (setup >= 0) program_.stages.push_back({{Step{setup}}, {}});
    for (const Operator& op : program_.model->operators) std::visit([&](const auto& each) { add(each); }, op);
    read(program_.model->energy);
    if (!program_.model->features) seed_energy_adjoint();
    for (auto link = links_.rbegin(); link != links_.rend(); ++link) add_adjoint(*link);
    if (setup >= 0 && !program_.model->features) program_.stages[0].backward.push_back({setup, true});
    return std::move(program_);
  }

 private:
  struct Facts {
    int stage = 0;                      // in which the value is complete
    bool moves = false;                 // depends on the positions
    bool sent = false;                  // is a convolution's input
    bool has_adjoint = false;           // reaches the energy
    const Linear* embedding = nullptr;  // if it depends on the element alone
    bool stored = false;                // an embedding that has been written out for each atom
  };
  // A forward step in terms of values, with what its adjoint needs.
  struct Link {
    int stage, kernel, input, output, divisor;
    const Linear* linear;
  };

  int add_kernel(Kernel kernel) {
    program_.kernels.push_back(std::move(kernel));
    return int(program_.kernels.size()) - 1;
  }

  // An embedding is only written out when something other than a convolution reads it.
  const Facts& read(int value) {
    Facts& facts = facts_[value];
    if (facts.embedding && !facts.stored) {
      facts.stored = true;
      add_step(0, describe_map(*facts.embedding, -1, true, layouts_), -1, value);
    }
    return facts;
  }

  Step& add_step(int stage, Kernel kernel, int input, int output, int divisor = -1, const Linear* linear = nullptr) {
    Facts& facts = facts_[output];
    facts.stage = std::max(facts.stage, stage);
    facts.moves |= reads_edges(kernel) || moves(input) || moves(divisor);
    if (auto* map = std::get_if<Map>(&kernel)) map->on_edges = program_.model->on_edges[output];
    Step step{add_kernel(std::move(kernel))};
    step.output = buffer_of(output);
    if (input >= 0) step.input = buffer_of(input);
    if (divisor >= 0) step.divisor = buffer_of(divisor);
    links_.push_back({stage, step.kernel, input, output, divisor, linear});
    program_.stages.resize(std::max<size_t>(program_.stages.size(), stage + 1));
    return program_.stages[stage].forward.emplace_back(step);
  }

  bool moves(int value) const { return value >= 0 && facts_[value].moves; }

  // Each input is mapped in its own stage, so that it is the output, usually the narrower, that is carried on.
  void add(const Linear& op) {
    if (op.terms.empty()) facts_[op.output].embedding = &op;
    std::set<std::pair<int, int>> inputs;
    for (const Linear::Term& term : op.terms) inputs.emplace(read(term.input).stage, term.input);
    bool first = true;
    for (const auto& [stage, input] : inputs) {
      add_step(stage, describe_map(op, input, first, layouts_), input, op.output, -1, &op).accumulate = !first;
      first = false;
    }
  }

  void add(const Convolve& op) {
    const Facts& input = facts_[op.input];
    add_step(input.embedding ? 0 : input.stage + 1, describe(op, input.embedding, layouts_, machine_),
             input.embedding ? -1 : op.input, op.output);
  }

  void add(const Gate& op) { add_step(read(op.input).stage, describe(op, layouts_), op.input, op.output); }
  void add(const Contract& op) { add_step(read(op.input).stage, describe(op, layouts_), op.input, op.output); }
  void add(const Density& op) { add_step(0, PairSum{&op, nullptr}, -1, op.output); }
  void add(const Repulsion& op) { add_step(0, PairSum{nullptr, &op}, -1, op.output); }

  // A model with values of edges has no convolution, and so only one stage.
  void add(const EdgeLayer& op) {
    if (op.input >= 0) read(op.input);
    const Activating kernel{layouts_[op.output][0].channels, op.activation, op.input >= 0, op.weight.has_value()};
    add_step(0, Tabulated<Activating>{kernel, op.weight ? &*op.weight : nullptr, 1}, op.input, op.output);
  }

  void add(const Gather& op) {
    read(op.input);
    add_step(0, Gathering{layouts_[op.input][0].channels, need_harmonics_of(op.output)}, op.input, op.output);
  }

  void add(const Project& op) {
    read(op.input);
    const Projection kernel{layouts_[op.output][0].channels, need_harmonics_of(op.input)};
    add_step(0, Tabulated<Projection>{kernel, &op.weight, kernel.degree + 1}, op.input, op.output);
  }

  // Returns the value's highest degree.
  int need_harmonics_of(int value) {
    int& degree = std::get<EdgeSetup>(program_.kernels.front()).degree;
    degree = std::max(degree, layouts_[value].back().degree);
    return layouts_[value].back().degree;
  }

  void add(const Normalise& op) {
    int stage = std::max(read(op.input).stage, read(op.divisor).stage);
    // In the stage after a value is sent, other tiles add to its adjoint, so this step must not.
    for (const int value : {op.input, op.divisor}) stage += facts_[value].sent && stage == facts_[value].stage + 1;
    const int width = program_.widths[buffer_of(op.output)];
    add_step(stage, Scaling{op.offset, op.slope, width}, op.input, op.output, op.divisor);
  }

  void seed_energy_adjoint() {
    Step step{add_kernel(Seed{})};
    step.output = adjoint_to_write(program_.model->energy);
    program_.stages.back().backward.push_back(step);
  }

  int adjoint_to_write(int value) {
    facts_[value].has_adjoint = true;
    return buffer_of(value) + 1;
  }

  void add_adjoint(const Link& link) {
    if (!facts_[link.output].has_adjoint || !moves(link.output) || (link.linear && !moves(link.input))) return;
    Step step{link.kernel, !link.linear};
    if (link.linear) {
      Map map = describe_adjoint_map(*link.linear, link.input, layouts_);
      map.on_edges = program_.model->on_edges[link.input];
      step.kernel = add_kernel(std::move(map));
      step.input = buffer_of(link.output) + 1;
      step.output = adjoint_to_write(link.input);
    } else {
      step.output_adjoint = buffer_of(link.output) + 1;
      if (link.input >= 0) step.input_adjoint = adjoint_to_write(link.input);
      if (link.divisor >= 0) {
        // From the output, not the input, since the next step's adjoint keeps that anyway.
        step.output = buffer_of(link.output);
        step.divisor = buffer_of(link.divisor);
        step.divisor_adjoint = adjoint_to_write(link.divisor);
      } else if (link.input >= 0) {
        step.input = buffer_of(link.input);
      }
    }
    program_.stages[link.stage].backward.push_back(step);
  }

  Machine machine_;
  Program program_;
  Layouts layouts_;
  std::vector<Facts> facts_;
  std::vector<Link> links_;
};

// The first step to write an adjoint sets it, and later ones add to it.
void mark_accumulation(Program& program) {
  std::set<int> written;
  for (auto stage = program.stages.rbegin(); stage != program.stages.rend(); ++stage) {
    for (Step& step : stage->backward) {
      step.accumulate = !written.insert(step.backward ? step.input_adjoint : step.output).second;
      step.accumulate_divisor = !written.insert(step.divisor_adjoint).second;
    }
  }
}

}  // namespace

bool reads_edges(const Kernel& kernel) {
  return !std::holds_alternative<Map>(kernel) && !std::holds_alternative<Gating>(kernel) &&
         !std::holds_alternative<Polynomial>(kernel) && !std::holds_alternative<Scaling>(kernel) &&
         !std::holds_alternative<Seed>(kernel);
}

Blocks padded(Blocks blocks, int panel) {
  for (Block& block : blocks) block.channels = (block.channels + panel - 1) / panel * panel;
  return blocks;
}

Program lower(const Model& model, const Machine& machine) {
  Program program = Lowering(model, machine).run();
  mark_accumulation(program);
  return program;
}

}  // namespace freshet
