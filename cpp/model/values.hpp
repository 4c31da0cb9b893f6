#pragma once

#include <cstddef>
#include <vector>

namespace freshet {

struct Tensor {
  std::vector<int> shape;
  std::vector<double> values;

  // Entry `index` of the first axis. An axis of length 1 serves every index.
  const double* slice(int index) const {
    return values.data() + (shape[0] == 1 ? 0 : values.size() / shape[0] * index);
  }
};

struct Block {
  int channels, degree;
  int components() const { return 2 * degree + 1; }
  bool operator==(const Block& other) const { return channels == other.channels && degree == other.degree; }
};
using Blocks = std::vector<Block>;

// What a value has a row for.
enum class ValueDomain { atom, edge, structure };

// Where each block starts in an atom's row, laid out [block][component][channel], and then the row's width.
std::vector<int> block_offsets(const Blocks& blocks);

}  // namespace freshet
