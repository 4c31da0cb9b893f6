#include "model/json.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "support/error.hpp"

namespace freshet {

// Builds a Json from nlohmann's SAX events, so that the limits apply before the memory is spent.
class JsonParser final : public nlohmann::json::json_sax_t {
 public:
  Json root;

  bool null() override { return add(Json::Type::null); }
  bool boolean(bool value) override { return add(Json::Type::boolean, value); }
  bool number_integer(int64_t value) override { return add(Json::Type::number, double(value)); }
  bool number_unsigned(uint64_t value) override { return add(Json::Type::number, double(value)); }
  bool number_float(double value, const std::string&) override { return add(Json::Type::number, value); }
  bool string(std::string& value) override { return add(Json::Type::string, 0, std::move(value)); }
  bool binary(binary_t&) override { return false; }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception&) override { return false; }

  bool start_array(size_t) override { return add(Json::Type::array); }
  bool start_object(size_t) override { return add(Json::Type::object); }

  bool key(std::string& name) override {
    key_ = std::move(name);
    return true;
  }

  bool end_array() override {
    open_.pop_back();
    return true;
  }

  // Python reads these files too, and would take the last of two equal keys where we take the first.
  bool end_object() override {
    std::set<std::string_view> keys;
    for (const Json& member : open_.back()->children_) {
      if (!keys.insert(member.key_).second) fail_damaged_model("its header has the same key twice");
    }
    open_.pop_back();
    return true;
  }

 private:
  // A value takes two bytes in the file and about a hundred in memory, so the header's size is no sufficient limit.
  static constexpr size_t kMaxDepth = 16, kMaxValues = 250'000;

  bool add(Json::Type type, double number = 0, std::string text = {}) {
    if (open_.size() > kMaxDepth) fail_damaged_model("its header is nested more than ", kMaxDepth, " deep");
    if (++values_ > kMaxValues) fail_damaged_model("its header has more than ", kMaxValues, " values");
    Json* json = &root;
    if (!open_.empty()) {
      Json& parent = *open_.back();
      json = &parent.children_.emplace_back();
      // Error messages call an entry of a list by the list's name.
      json->key_ = parent.type_ == Json::Type::object ? key_ : parent.key_.substr(0, 32);
    }
    json->type_ = type;
    json->number_ = number;
    json->string_ = std::move(text);
    if (type == Json::Type::array || type == Json::Type::object) open_.push_back(json);
    return true;
  }

  std::vector<Json*> open_;  // the lists and objects that have not ended, outermost first
  std::string key_;
  size_t values_ = 0;
};

Json Json::parse(std::string_view source) {
  JsonParser parser;
  // nlohmann takes a zero byte for the end of the text, and would ignore what follows.
  if (source.find('\0') != source.npos || !nlohmann::json::sax_parse(source.begin(), source.end(), &parser)) {
    fail_damaged_model("its header is not valid JSON");
  }
  return std::move(parser.root);
}

void Json::expect(Type type, const char* name) const {
  if (type_ != type) fail_damaged_model("'", key_, "' is not ", name);
}

bool Json::boolean() const {
  expect(Type::boolean, "true or false");
  return number_ != 0;
}

double Json::number() const {
  expect(Type::number, "a number");
  return number_;
}

double Json::positive() const {
  if (!(number() > 0)) fail_damaged_model("'", key_, "' is not positive");
  return number_;
}

int64_t Json::integer(int64_t lowest, int64_t highest) const {
  const double value = number();
  if (value != std::floor(value) || value < double(lowest) || value > double(highest)) {
    fail_damaged_model("'", key_, "' is ", value, ", not a whole number from ", lowest, " to ", highest);
  }
  return int64_t(value);
}

const std::string& Json::string() const {
  expect(Type::string, "a string");
  return string_;
}

const std::vector<Json>& Json::array(size_t most) const {
  expect(Type::array, "a list");
  if (children_.size() > most) fail_damaged_model("'", key_, "' has more than ", most, " entries");
  return children_;
}

const std::vector<Json>& Json::members() const {
  expect(Type::object, "an object");
  return children_;
}

const Json& Json::operator[](std::string_view key) const {
  for (const Json& member : members()) {
    if (member.key_ == key) return member;
  }
  fail_damaged_model("'", key, "' is missing");
}

}  // namespace freshet
