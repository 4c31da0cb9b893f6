#include "model/model.hpp"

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

std::vector<int> block_offsets(const Blocks& blocks) {
  std::vector<int> offsets{0};
  for (const Block& block : blocks) offsets.push_back(offsets.back() + block.components() * block.channels);
  return offsets;
}

}  // namespace freshet
