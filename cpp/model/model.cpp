#include "model/model.hpp"

#include <algorithm>
#include <set>

#include "support/error.hpp"

namespace freshet {

std::vector<double> Contract::coefficients(int element, int term) const {
  const int count = weights.shape[1], channels = weights.shape[2];
  std::vector<double> result(channels);
  for (int k = 0; k < count; ++k) {
    const double factor = basis.slice(term)[k];
    if (factor == 0) continue;
    const double* row = weights.slice(element) + size_t(k) * channels;
    for (int c = 0; c < channels; ++c) result[c] += factor * row[c];
  }
  return result;
}

RowLayouts RowOperator::layouts(const std::vector<Blocks>& values) const {
  RowLayouts result{{}, values[output]};
  for (const int input : inputs) result.inputs.push_back(values[input]);
  return result;
}

std::vector<int> inputs_of(const Operator& op) {
  if (const auto* rows = std::get_if<RowOperator>(&op)) return rows->inputs;
  if (const auto* layer = std::get_if<EdgeLayer>(&op); layer && layer->input >= 0) return {layer->input};
  if (const auto* project = std::get_if<Project>(&op)) return {project->input};
  if (const auto* elements = std::get_if<AddElements>(&op)) return {elements->input};
  if (const auto* rotate = std::get_if<Rotate>(&op)) return {rotate->input, rotate->weights};
  if (const auto* map = std::get_if<So2Linear>(&op)) return {map->input};
  std::set<int> inputs;
  if (const auto* linear = std::get_if<Linear>(&op)) {
    for (const Linear::Term& term : linear->terms) inputs.insert(term.input);
  }
  return {inputs.begin(), inputs.end()};
}

bool Model::has_values_of(ValueDomain domain) const { return std::count(domains.begin(), domains.end(), domain) > 0; }

bool Model::sums_over_structures() const {
  return std::any_of(operators.begin(), operators.end(), [](const Operator& op) {
    return std::holds_alternative<Transfer>(op) && std::get<Transfer>(op).sums;
  });
}

const NamedOutput* Model::output(std::string_view name) const {
  for (const NamedOutput& output : outputs) {
    if (output.name == name) return &output;
  }
  return nullptr;
}

const ChargeAndSpin* Model::charge_and_spin() const {
  for (const Operator& op : operators) {
    if (const auto* found = std::get_if<ChargeAndSpin>(&op)) return found;
  }
  return nullptr;
}

Model for_gradients(Model model, std::string_view output) {
  const NamedOutput* named = model.output(output);
  const auto is_single = [](const Block& block) { return block.channels == 1; };
  if (!named || !std::all_of(model.values[named->value].begin(), model.values[named->value].end(), is_single)) {
    fail(FRESHET_BAD_MODEL, "The model has no output '", output, "' with one channel, so it has no gradient of one.");
  }
  model.energy = named->value;
  model.is_for_gradients = true;
  model.dispersion.reset();
  return model;
}

std::vector<int> block_offsets(const Blocks& blocks) {
  std::vector<int> offsets{0};
  for (const Block& block : blocks) offsets.push_back(offsets.back() + block.components() * block.channels);
  return offsets;
}

}  // namespace freshet
