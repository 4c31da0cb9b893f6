#include "plan/program.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "plan/folded_layer.hpp"
#include "plan/frame_fusion.hpp"
#include "plan/fusion.hpp"
#include "plan/kernels.hpp"
#include "plan/weight_tiles.hpp"
#include "plan/wide_maps.hpp"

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

std::vector<int> unless_none(int input) { return input < 0 ? std::vector<int>{} : std::vector{input}; }

bool is_network(const FrameKernel& kernel) { return kernel.kind == FrameKernel::Kind::network; }

class Lowering {
 public:
  Lowering(const Model& model, const Machine& machine) : model_(model), machine_(machine), layouts_(model.values) {
    program_.model = &model;
    program_.panel = machine.panel;
    for (size_t value = 0; value < layouts_.size(); ++value) {
      program_.packings.push_back(packing_of(layouts_[value], machine.panel));
      layouts_[value] = padded(layouts_[value], machine.panel);
      add_value(int(value));
    }
    for (const Operator& op : model.operators) {
      if (const auto* convolve = std::get_if<Convolve>(&op)) facts_[convolve->input].sent = true;
      if (const auto* rotate = std::get_if<Rotate>(&op)) facts_[rotate->input].sent = true;
    }
  }

  Program run() && {
    for (const Operator& op : model_.operators) {
      const int output = std::visit([](const auto& each) { return each.output; }, op);
      if (model_.on_edges(output)) {
        defer(op, output);
      } else {
        std::visit([&](const auto& each) { add(each); }, op);
      }
    }
    for (const NamedOutput& output : model_.outputs) add_output(output.value);
    if (model_.energy < 0) return std::move(program_);
    program_.energy = add_output(model_.energy);
    program_.stages.back().backward.push_back(
        {add_kernel(Seed{model_.energy_components()}), false, {}, {adjoint_to_write(model_.energy)}});
    for (auto link = links_.rbegin(); link != links_.rend(); ++link) add_adjoint(*link);
    return std::move(program_);
  }

 private:
  // In place of an original, for the values that no operator writes.
  static constexpr int kFrames = -1, kMoments = -2;

  struct Facts {
    int original;                       // the model's value of which this is a copy, or else itself
    int stage = 0;                      // in which the value is complete
    bool moves = false;                 // depends on the positions
    bool sent = false;                  // edges read their senders' rows of it
    bool has_adjoint = false;           // reaches the energy
    const Linear* embedding = nullptr;  // if it depends on the element alone
    bool stored = false;                // an embedding that has been written out for each atom
    // For a value of edges: its operator, the values of atoms that it is made from, and its copy in each stage.
    const Operator* deferred = nullptr;
    std::set<int> sources{};
    std::map<int, int> copies{};
  };
  // A forward step in terms of values, with what its adjoint needs.
  struct Link {
    int stage, kernel;
    std::vector<int> inputs;
    int output;
    const Linear* linear;
    bool on_edges;
  };

  int add_value(int original) {
    program_.widths.insert(program_.widths.end(), 2, block_offsets(layouts_[original]).back());
    program_.on_edges.push_back(model_.on_edges(original));
    facts_.push_back({original});
    return int(facts_.size()) - 1;
  }

  int add_own_value(int kind, int width) {
    program_.widths.insert(program_.widths.end(), 2, width);
    program_.on_edges.push_back(kind == kFrames);
    facts_.push_back({kind});
    return int(facts_.size()) - 1;
  }

  int add_kernel(Kernel kernel) {
    if (auto* map = std::get_if<Map>(&kernel); map && machine_.tensor_cores) consider_tiles(*map);
    program_.kernels.push_back(std::move(kernel));
    return int(program_.kernels.size()) - 1;
  }

  int add_output(int value) {
    read(value);
    return program_.outputs.emplace_back(buffer_of(value));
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
    facts.stage = std::max(facts.stage, stage + sums_over_structures(kernel));
    facts.moves |= reads_edges(kernel);
    const bool on_edges = program_.on_edges[output];
    if (auto* map = std::get_if<Map>(&kernel)) map->on_edges = on_edges;
    if (auto* rows = std::get_if<RowKernel>(&kernel)) rows->on_edges = on_edges;
    Step step{add_kernel(std::move(kernel)), false, {}, {buffer_of(output)}, on_edges};
    for (const int input : inputs) {
      facts.moves |= facts_[input].moves;
      step.on_edges |= program_.on_edges[input];
      step.inputs.push_back({buffer_of(input)});
    }
    links_.push_back({stage, step.kernel, inputs, output, linear, step.on_edges});
    program_.stages.resize(std::max<size_t>(program_.stages.size(), stage + 1));
    return program_.stages[stage].forward.emplace_back(step);
  }

  // Each input is mapped in its own stage, so that it is the output, usually the narrower, that is carried on.
  // One that does not depend on the positions waits for the first that does, so that the output starts no earlier.
  void add(const Linear& op) {
    if (op.terms.empty()) facts_[op.output].embedding = &op;
    std::set<int> moving_stages;
    for (const Linear::Term& term : op.terms) {
      if (read(term.input).moves) moving_stages.insert(facts_[term.input].stage);
    }
    const int start = moving_stages.empty() ? 0 : *moving_stages.begin();
    std::set<std::pair<int, int>> inputs;
    for (const Linear::Term& term : op.terms) inputs.emplace(std::max(start, facts_[term.input].stage), term.input);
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
  void add(const ChargeAndSpin& op) { add_step(0, Copy{{width_of(op.output), true}, false}, {}, op.output); }

  void add(const Transfer& op) {
    add_step(stage_for({op.input}), Copy{{width_of(op.output), false}, op.sums}, {op.input}, op.output);
    facts_[op.output].moves |= model_.coulomb_sums.count(op.output) > 0;
  }

  void add(const Gather& op) {
    if (program_.edge_setup < 0) program_.edge_setup = add_kernel(EdgeSetup{0});
    const std::set<int>& sources = facts_[op.input].sources;
    const int stage = stage_for({sources.begin(), sources.end()}), input = in_stage(op.input, stage);
    add_step(stage, Gathering{layouts_[op.input][0].channels, need_harmonics_of(op.output)}, {input}, op.output);
  }

  void add(const FrameSum& op) {
    if (program_.edge_setup < 0) program_.edge_setup = add_kernel(FrameKernel{FrameKernel::Kind::list});
    const std::set<int>& rotated = facts_[op.input].sources;
    const int stage = rotated.empty() ? 0 : read(*rotated.begin()).stage + 1;
    frames_ = frames_in(stage, op.power);
    if (auto chain = fuse_moments(op, writer_of(), layouts_, machine_.panel)) {
      const FrameKernel& kernel = chain->kernel;
      const int input = in_stage(chain->input, stage);
      const int moments = add_own_value(kMoments, kernel.moments.back().end(kernel.degree));
      add_step(stage, kernel, {input, frames_}, moments);
      const So2Linear& map = std::get<So2Linear>(*facts_[op.input].deferred);
      add_step(stage, describe_so2_map(model_, {map, &op, false}, machine_.panel), {moments}, op.output);
      return;
    }
    const int input = in_stage(op.input, stage);
    add_step(stage, describe(op, layouts_), {input, frames_}, op.output);
  }

  WriterOf writer_of() const {
    return [this](int value) { return facts_[value].deferred; };
  }

  int frames_in(int stage, double power) {
    const auto [frames, is_new] = frames_by_stage_.try_emplace({stage, power}, int(facts_.size()));
    if (!is_new) return frames->second;
    FrameKernel kernel = describe_frames(model_, power);
    add_own_value(kFrames, padded({{wigner_offset(kernel.degree + 1), 0}}, machine_.panel)[0].channels);
    add_step(stage, std::move(kernel), {}, frames->second);
    return frames->second;
  }

  // These always write values of edges.
  void add(const Gaussians&) {}
  void add(const AddElements&) {}
  void add(const Rotate&) {}
  void add(const So2Linear&) {}
  void add(const EdgeLayer&) {}
  void add(const Project&) {}

  // A value of edges lasts for one tile, so it is computed only when a sum needs it, and in that one's stage.
  void defer(const Operator& op, int output) {
    Facts& facts = facts_[output];
    facts.deferred = &op;
    for (const int input : inputs_of(op)) {
      if (!model_.on_edges(input)) facts.sources.insert(input);
      facts.sources.insert(facts_[input].sources.begin(), facts_[input].sources.end());
    }
  }

  // The value as this stage can read it.
  int in_stage(int value, int stage) {
    Facts& facts = facts_[value];
    if (!facts.deferred) return value;
    if (facts.copies.count(stage)) return facts.copies[stage];
    const auto* rows = std::get_if<RowOperator>(facts.deferred);
    std::optional<FusedChain> chain;
    if (rows && machine_.wide_maps) chain = fuse_network(*rows, writer_of(), model_, layouts_);
    const auto* rotate = std::get_if<Rotate>(facts.deferred);
    if (rotate && machine_.wide_maps) chain = fuse_weighting(*rotate, writer_of(), model_, layouts_);
    if (rows && !chain) chain = fuse_normed_layer(*rows, writer_of(), model_, layouts_);
    std::vector<int> inputs = chain ? unless_none(chain->input) : inputs_of(*facts.deferred);
    for (int& input : inputs) input = in_stage(input, stage);
    if (chain && rotate) inputs = {rotate->input, inputs[0], frames_};
    const int output = facts.copies.empty() ? value : add_value(value);
    if (chain) {
      if (is_network(chain->kernel)) program_.widths[buffer_of(output)] *= 2;
      add_step(stage, chain->kernel, inputs, output);
    } else {
      add_on_edges(*facts.deferred, stage, inputs, output);
    }
    return facts.copies[stage] = output;
  }

  void add_on_edges(const Operator& op, int stage, const std::vector<int>& inputs, int output) {
    const int channels = layouts_[facts_[output].original][0].channels;
    if (const auto* rows = std::get_if<RowOperator>(&op)) {
      add_step(stage, describe(*rows, layouts_), inputs, output);
    } else if (const auto* layer = std::get_if<EdgeLayer>(&op)) {
      const Activating kernel{channels, layer->activation, layer->input >= 0, layer->weight.has_value()};
      add_step(stage, Tabulated<Activating>{kernel, layer->weight ? &*layer->weight : nullptr, 1}, inputs, output);
    } else if (const auto* project = std::get_if<Project>(&op)) {
      const Projection kernel{channels, need_harmonics_of(project->input)};
      add_step(stage, Tabulated<Projection>{kernel, &project->weight, kernel.degree + 1}, inputs, output);
    } else if (const auto* gaussians = std::get_if<Gaussians>(&op)) {
      add_step(stage, describe(*gaussians, layouts_), inputs, output);
    } else if (const auto* elements = std::get_if<AddElements>(&op)) {
      add_step(stage, describe(*elements, layouts_), inputs, output);
    } else if (const auto* rotate = std::get_if<Rotate>(&op)) {
      add_step(stage, describe(*rotate, layouts_), {inputs[0], inputs[1], frames_}, output);
    } else if (const auto* so2 = std::get_if<So2Linear>(&op)) {
      add_step(stage, describe_so2_map(model_, {*so2, nullptr, false}, machine_.panel), inputs, output);
    } else {
      const Linear& linear = std::get<Linear>(op);
      if (inputs.empty()) add_step(stage, describe_map(linear, -1, true, layouts_), {}, output);
      for (size_t i = 0; i < inputs.size(); ++i) {
        Map map = describe_map(linear, facts_[inputs[i]].original, i == 0, layouts_);
        add_step(stage, std::move(map), {inputs[i]}, output, &linear).output.accumulate = i > 0;
      }
    }
  }

  // Returns the value's highest degree.
  int need_harmonics_of(int value) {
    int& degree = std::get<EdgeSetup>(program_.kernels[program_.edge_setup]).degree;
    degree = std::max(degree, layouts_[value].back().degree);
    return layouts_[value].back().degree;
  }

  int width_of(int value) const { return program_.widths[buffer_of(value)]; }

  int adjoint_to_write(int value) {
    if (facts_[value].original == kFrames) return -1;
    facts_[value].has_adjoint = true;
    return buffer_of(value) + 1;
  }

  void add_adjoint(const Link& link) {
    if (!facts_[link.output].has_adjoint || !facts_[link.output].moves) return;
    const auto* forward = std::get_if<Map>(&program_.kernels[link.kernel]);
    const So2Linear* so2 = forward ? forward->so2 : nullptr;
    Step step{link.kernel, !link.linear && !so2, {}, {}, link.on_edges};
    if (!step.backward) {
      const int input = link.inputs[0];
      if (!facts_[input].moves) return;
      Map map = so2 ? describe_so2_map(model_, {*so2, forward->sum, true}, machine_.panel)
                    : describe_adjoint_map(*link.linear, facts_[input].original, layouts_);
      map.on_edges = link.on_edges;
      step.kernel = add_kernel(std::move(map));
      step.inputs = {{buffer_of(link.output) + 1}};
      step.output.value = adjoint_to_write(input);
    } else {
      step.output.adjoint = buffer_of(link.output) + 1;
      const Kernel& kernel = program_.kernels[link.kernel];
      const auto* frames = std::get_if<FrameKernel>(&kernel);
      for (const int input : link.inputs) {
        // A rotation that reads a network's slopes has finished with it.
        const bool ends = frames && frames->weighting && input == link.inputs[1];
        step.inputs.push_back({buffer_of(input), ends ? -1 : adjoint_to_write(input)});
      }
      const auto* rows = std::get_if<RowKernel>(&kernel);
      if (rows && rows->adjoint_reads_output) step.output.value = buffer_of(link.output);
      if (step.output.value >= 0 || std::holds_alternative<Copy>(kernel)) step.inputs[0].value = -1;
      if (frames && is_network(*frames)) step.output.value = buffer_of(link.output);
    }
    program_.stages[link.stage].backward.push_back(step);
  }

  const Model& model_;
  Machine machine_;
  Program program_{};
  Layouts layouts_;
  std::deque<Facts> facts_;  // by value; references to them outlast new copies
  std::vector<Link> links_;
  std::map<std::pair<int, double>, int> frames_by_stage_;  // and by the envelope's power
  int frames_ = -1;                                        // those of the FrameSum at hand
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
  constexpr const char* kNames[] = {"Linear",    "Convolve",  "Contract", nullptr,   "PairSum", "Seed",
                                    "EdgeSetup", "EdgeLayer", "Gather",   "Project", "Copy",    nullptr};
  static_assert(std::size(kNames) == std::variant_size_v<Kernel>);
  constexpr const char* kFrameNames[] = {"EdgeList",      "Frames", "Gaussians", "AddElements", "NormedLayer",
                                         "RadialNetwork", "Rotate", "FrameSum",  "FrameMoments"};
  if (const auto* frames = std::get_if<FrameKernel>(&kernel)) return kFrameNames[int(frames->kind)];
  if (const auto* map = std::get_if<Map>(&kernel); map && map->so2) return "So2Linear";
  const auto* rows = std::get_if<RowKernel>(&kernel);
  return rows ? rows->kind : kNames[kernel.index()];
}

bool reads_edges(const Kernel& kernel) {
  return !std::holds_alternative<Map>(kernel) && !std::holds_alternative<Polynomial>(kernel) &&
         !std::holds_alternative<RowKernel>(kernel) && !std::holds_alternative<Seed>(kernel) &&
         !std::holds_alternative<Copy>(kernel);
}

bool reads_senders(const Kernel& kernel) {
  const auto* frames = std::get_if<FrameKernel>(&kernel);
  return std::holds_alternative<Convolution>(kernel) || (frames && frames->kind == FrameKernel::Kind::rotate);
}

bool sums_over_structures(const Kernel& kernel) {
  return std::holds_alternative<Copy>(kernel) && std::get<Copy>(kernel).sums;
}

const Step* only_reader(const Program& program, int buffer, size_t input) {
  std::vector<const Step*> readers;
  for (const Stage& stage : program.stages) {
    for (const Step& step : stage.forward) {
      for (const Operand& each : step.inputs) {
        if (each.value == buffer) readers.push_back(&step);
      }
    }
  }
  if (readers.size() != 1 || std::count(program.outputs.begin(), program.outputs.end(), buffer) > 0) return nullptr;
  return input < readers[0]->inputs.size() && readers[0]->inputs[input].value == buffer ? readers[0] : nullptr;
}

Blocks padded(Blocks blocks, int panel) {
  for (Block& block : blocks) block.channels = (block.channels + panel - 1) / panel * panel;
  return blocks;
}

Program lower(const Model& model, const Machine& machine) {
  Program program = Lowering(model, machine).run();
  if (machine.fuses_divisions) fuse_divisions(program);
  mark_accumulation(program);
  if (machine.wide_maps) widen_maps(program);
  make_room_for_fold(program);
  return program;
}

}  // namespace freshet
