#include "plan/program.hpp"

#include <algorithm>
#include <set>

#include "plan/kernels.hpp"
#include "plan/weight_tiles.hpp"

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
    int stage, kernel;
    std::vector<int> inputs;
    int output;
    const Linear* linear;
  };

  int add_kernel(Kernel kernel) {
    if (auto* map = std::get_if<Map>(&kernel); map && machine_.tensor_cores) consider_tiles(*map);
    program_.kernels.push_back(std::move(kernel));
    return int(program_.kernels.size()) - 1;
  }

  // An embedding is only written out when something other than a convolution reads it.
  const Facts& read(int value) {
    Facts& facts = facts_[value];
    if (facts.embedding && !facts.stored) {
      facts.stored = true;
      add_step(0, describe_map(*facts.embedding, -1, true, layouts_), {}, value);
    }
    return facts;
  }

  // The first stage in which a step may read all of these.
  int stage_for(const std::vector<int>& inputs) {
    int stage = 0;
    for (const int input : inputs) stage = std::max(stage, read(input).stage);
    // In the stage after a value is sent, other tiles add to its adjoint, so this step must not.
    const auto is_contended = [&](int input) { return facts_[input].sent && stage == facts_[input].stage + 1; };
    while (std::any_of(inputs.begin(), inputs.end(), is_contended)) ++stage;
    return stage;
  }

  Step& add_step(int stage, Kernel kernel, const std::vector<int>& inputs, int output, const Linear* linear = nullptr) {
    Facts& facts = facts_[output];
    facts.stage = std::max(facts.stage, stage);
    facts.moves |= reads_edges(kernel);
    if (auto* map = std::get_if<Map>(&kernel)) map->on_edges = program_.model->on_edges[output];
    Step step{add_kernel(std::move(kernel)), false, {}, {buffer_of(output)}};
    for (const int input : inputs) {
      facts.moves |= facts_[input].moves;
      step.inputs.push_back({buffer_of(input)});
    }
    links_.push_back({stage, step.kernel, inputs, output, linear});
    program_.stages.resize(std::max<size_t>(program_.stages.size(), stage + 1));
    return program_.stages[stage].forward.emplace_back(step);
  }

  static std::vector<int> unless_none(int input) { return input < 0 ? std::vector<int>{} : std::vector{input}; }

  // Each input is mapped in its own stage, so that it is the output, usually the narrower, that is carried on.
  void add(const Linear& op) {
    if (op.terms.empty()) facts_[op.output].embedding = &op;
    std::set<std::pair<int, int>> inputs;
    for (const Linear::Term& term : op.terms) inputs.emplace(read(term.input).stage, term.input);
    bool first = true;
    for (const auto& [stage, input] : inputs) {
      add_step(stage, describe_map(op, input, first, layouts_), {input}, op.output, &op).output.accumulate = !first;
      first = false;
    }
  }

  void add(const Convolve& op) {
    const Facts& input = facts_[op.input];
    add_step(input.embedding ? 0 : input.stage + 1, describe(op, input.embedding, layouts_, machine_),
             unless_none(input.embedding ? -1 : op.input), op.output);
  }

  void add(const RowOperator& op) { add_step(stage_for(op.inputs), describe(op, layouts_), op.inputs, op.output); }
  void add(const Contract& op) { add_step(stage_for({op.input}), describe(op, layouts_), {op.input}, op.output); }
  void add(const Density& op) { add_step(0, PairSum{&op, nullptr}, {}, op.output); }
  void add(const Repulsion& op) { add_step(0, PairSum{nullptr, &op}, {}, op.output); }

  // A model with values of edges has no convolution, and so only one stage.
  void add(const EdgeLayer& op) {
    if (op.input >= 0) read(op.input);
    const Activating kernel{layouts_[op.output][0].channels, op.activation, op.input >= 0, op.weight.has_value()};
    add_step(0, Tabulated<Activating>{kernel, op.weight ? &*op.weight : nullptr, 1}, unless_none(op.input), op.output);
  }

  void add(const Gather& op) {
    read(op.input);
    add_step(0, Gathering{layouts_[op.input][0].channels, need_harmonics_of(op.output)}, {op.input}, op.output);
  }

  void add(const Project& op) {
    read(op.input);
    const Projection kernel{layouts_[op.output][0].channels, need_harmonics_of(op.input)};
    add_step(0, Tabulated<Projection>{kernel, &op.weight, kernel.degree + 1}, {op.input}, op.output);
  }

  // Returns the value's highest degree.
  int need_harmonics_of(int value) {
    int& degree = std::get<EdgeSetup>(program_.kernels.front()).degree;
    degree = std::max(degree, layouts_[value].back().degree);
    return layouts_[value].back().degree;
  }

  void seed_energy_adjoint() {
    Step step{add_kernel(Seed{})};
    step.output.value = adjoint_to_write(program_.model->energy);
    program_.stages.back().backward.push_back(step);
  }

  int adjoint_to_write(int value) {
    facts_[value].has_adjoint = true;
    return buffer_of(value) + 1;
  }

  void add_adjoint(const Link& link) {
    if (!facts_[link.output].has_adjoint || !facts_[link.output].moves) return;
    Step step{link.kernel, !link.linear};
    if (link.linear) {
      const int input = link.inputs[0];
      if (!facts_[input].moves) return;
      Map map = describe_adjoint_map(*link.linear, input, layouts_);
      map.on_edges = program_.model->on_edges[input];
      step.kernel = add_kernel(std::move(map));
      step.inputs = {{buffer_of(link.output) + 1}};
      step.output.value = adjoint_to_write(input);
    } else {
      step.output.adjoint = buffer_of(link.output) + 1;
      for (const int input : link.inputs) step.inputs.push_back({buffer_of(input), adjoint_to_write(input)});
      const auto* rows = std::get_if<RowKernel>(&program_.kernels[link.kernel]);
      if (rows && rows->adjoint_reads_output) {
        step.inputs[0].value = -1;
        step.output.value = buffer_of(link.output);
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
      if (!step.backward) step.output.accumulate = !written.insert(step.output.value).second;
      for (Operand& input : step.inputs) input.accumulate = step.backward && !written.insert(input.adjoint).second;
    }
  }
}

}  // namespace

const char* name_of(const Kernel& kernel) {
  constexpr const char* kNames[] = {"Linear", "Convolve",  "Contract",  nullptr,  "PairSum",
                                    "Seed",   "EdgeSetup", "EdgeLayer", "Gather", "Project"};
  static_assert(std::size(kNames) == std::variant_size_v<Kernel>);
  const auto* rows = std::get_if<RowKernel>(&kernel);
  return rows ? rows->kind : kNames[kernel.index()];
}

bool reads_edges(const Kernel& kernel) {
  return !std::holds_alternative<Map>(kernel) && !std::holds_alternative<Polynomial>(kernel) &&
         !std::holds_alternative<RowKernel>(kernel) && !std::holds_alternative<Seed>(kernel);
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
