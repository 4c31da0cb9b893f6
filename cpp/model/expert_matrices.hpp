#pragma once

#include <memory>
#include <mutex>
#include <string_view>

#include "model/open_file.hpp"
#include "model/values.hpp"

namespace freshet {

// Where a tensor is, in its stored type: in `bytes`, or else at `offset` in `file`.
struct StoredTensor {
  enum class Type { f64, f32, i32 };
  std::vector<int> shape;
  Type type;
  size_t size;
  std::string_view bytes;
  std::shared_ptr<const OpenFile> file;
  size_t offset;

  // Calls `visit` with a zero of its type.
  template <class Visit>
  auto with_type(Visit visit) const {
    return type == Type::f64 ? visit(0.0) : type == Type::f32 ? visit(0.0f) : visit(int32_t(0));
  }
};

// A matrix for each expert, or one for all. They are most of a model, and a run of one composition needs them only
// once. So those of an open file stay there until they have been merged several times.
class ExpertMatrices {
 public:
  // Copies its `bytes`.
  explicit ExpertMatrices(StoredTensor tensor);

  bool is_finite() const;
  // Has the shape [inputs, outputs].
  Tensor merged(const std::vector<double>& mixture) const;

 private:
  // Null if they stay in the file. It counts as a merge.
  const char* held() const;

  StoredTensor stored_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<char[]> held_;
  mutable int merges_ = 0;
};

}  // namespace freshet
