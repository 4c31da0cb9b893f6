// What a row operator is loaded from, and what its reference loop and its plan are given.
#pragma once

#include <initializer_list>

#include "math/activation.hpp"
#include "model/values.hpp"

namespace freshet {

class Json;
class Loader;

// Reports the model file as damaged unless the condition holds.
void require(bool condition, const char* problem);

// The fields of an operator in a model file, or of one of its parts. Each is checked as it is read.
class Fields {
 public:
  Fields(const Json& json, Loader& loader, int output, std::vector<int>& inputs)
      : json_(json), loader_(loader), output_(output), inputs_(inputs) {}

  const Blocks& output() const;
  // Makes this value the operator's next input.
  const Blocks& input(const char* key) const;
  bool is_null(const char* key) const;
  double number(const char* key) const;
  int index(const char* key, size_t size) const;
  Activation activation(const char* key) const;
  Tensor tensor(const char* key, std::initializer_list<int> shape) const;
  std::vector<Fields> list(const char* key, size_t size) const;

 private:
  const Json& json_;
  Loader& loader_;
  int output_;
  std::vector<int>& inputs_;
};

// For a plan, their channels are padded.
struct RowLayouts {
  std::vector<Blocks> inputs;
  Blocks output;
};

// One row of a value and of its adjoint, with no padding.
struct ReferenceRow {
  double *value, *adjoint;
};

// What the fast back ends run on each row: the parts, one after another. They read `weights` as operands.weights.
template <class Body>
struct RowPlan {
  std::vector<Body> parts;
  std::vector<double> weights{};
};

// The defaults of a row operator's traits.
struct RowTraits {
  // Whether the adjoint reads the output in place of the first input, which then need not be kept.
  static constexpr bool kAdjointReadsOutput = false;
};

}  // namespace freshet
