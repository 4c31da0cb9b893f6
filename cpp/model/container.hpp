#pragma once

#include <initializer_list>
#include <map>
#include <string_view>

#include "model/json.hpp"
#include "model/model.hpp"

namespace freshet {

// The safetensors container of a .freshet file, with its version and checksum verified.
class Container {
 public:
  static constexpr int kAny = -1;

  // `content` must outlive the container.
  explicit Container(std::string_view content);

  const Json& graph() const { return graph_; }
  // The tensor that `name` refers to, which must be finite and have this shape.
  Tensor take(const Json& name, std::initializer_list<int> shape);

 private:
  Json header_, graph_;
  std::map<std::string_view, const Json*> entries_;
  std::string_view data_;
  size_t taken_ = 0;
};

}  // namespace freshet
