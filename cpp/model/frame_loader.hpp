#pragma once

#include <functional>

#include "model/container.hpp"

namespace freshet {

// Loads the operators on values in the edges' frames.
class FrameLoader {
 public:
  // Gives the value that a field names, which must be written already and be of this domain.
  using Input = std::function<int(const Json&, ValueDomain)>;

  // The model must have its elements and its values.
  FrameLoader(Container& container, const Model& model, Input input)
      : container_(container), model_(model), input_(std::move(input)) {}

  Routing routing(const Json& json);
  // Nothing if the operator is of another kind. The model must have its routing.
  std::optional<Operator> read_operator(const Json& json, int output);

 private:
  Gaussians gaussians(const Json& json, int output);
  AddElements add_elements(const Json& json, int output);
  Rotate rotate(const Json& json, int output);
  So2Linear so2_linear(const Json& json, int output);
  FrameSum frame_sum(const Json& json, int output);
  int scalar_channels(int value) const;

  Container& container_;
  const Model& model_;
  Input input_;
};

// What can be checked only once the model has all its operators.
void check_frames(const Model& model);

}  // namespace freshet
