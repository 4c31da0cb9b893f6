#pragma once

#include <initializer_list>
#include <map>
#include <string_view>

#include "model/expert_matrices.hpp"
#include "model/json.hpp"
#include "model/model.hpp"

namespace freshet {

// The safetensors container of a .freshet file, with its version and checksum verified.
class Container {
 public:
  static constexpr int kAny = -1;

  // `content` must outlive the container.
  explicit Container(std::string_view content);
  explicit Container(std::shared_ptr<OpenFile> file);

  const Json& graph() const { return graph_; }
  // The tensor that `name` refers to, which must be finite and have this shape.
  Tensor take(const Json& name, std::initializer_list<int> shape);
  // The same, unread.
  StoredTensor locate(const Json& name, std::initializer_list<int> shape);

 private:
  // `start` has at least the header, if the file has one.
  void read_header(std::string_view start, size_t file_size);

  Json header_, graph_;
  std::map<std::string_view, const Json*> entries_;
  std::string_view content_;  // unless there is a file
  std::shared_ptr<OpenFile> file_;
  size_t data_start_ = 0, data_size_ = 0, taken_ = 0;
};

[[noreturn]] void fail_not_finite(const Json& name);

}  // namespace freshet
