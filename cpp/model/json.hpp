#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace freshet {

// The JSON of a model file. Whatever is malformed, missing or of the wrong type is reported as a damaged model.
class Json {
 public:
  static Json parse(std::string_view source);

  bool is_null() const { return type_ == Type::null; }
  bool boolean() const;
  double number() const;
  double positive() const;
  int64_t integer(int64_t lowest, int64_t highest) const;
  const std::string& string() const;
  const std::vector<Json>& array(size_t most) const;
  const std::vector<Json>& members() const;
  const Json& operator[](std::string_view key) const;
  // The name of this value in its object.
  const std::string& key() const { return key_; }

 private:
  friend class JsonParser;
  enum class Type { null, boolean, number, string, array, object };
  void expect(Type type, const char* name) const;

  Type type_ = Type::null;
  double number_ = 0;
  std::string key_, string_;
  std::vector<Json> children_;
};

}  // namespace freshet
