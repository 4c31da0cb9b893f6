#include "model/json.hpp"

#include <algorithm>
#include <cmath>

#include "support/error.hpp"

namespace freshet {

class JsonParser {
 public:
  explicit JsonParser(std::string_view source) : rest_(source) { numbers_.imbue(std::locale::classic()); }

  Json document() {
    Json root = value("", 0);
    skip_space();
    if (!rest_.empty()) malformed();
    return root;
  }

 private:
  // Two bytes of text can make a value of a hundred.
  static constexpr int kMaxDepth = 16, kMaxValues = 250'000;

  [[noreturn]] static void malformed() { fail_damaged_model("its header is not valid JSON"); }

  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_space();
    if (rest_.substr(0, token.size()) != token) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void require(std::string_view token) {
    if (!accept(token)) malformed();
  }

  char next() {
    if (rest_.empty()) malformed();
    const char first = rest_.front();
    rest_.remove_prefix(1);
    return first;
  }

  // Only \" and \\ are decoded: other escapes occur in free text alone, which the core never reads.
  std::string rest_of_string() {
    std::string result;
    for (char c = next(); c != '"'; c = next()) result += c == '\\' ? next() : c;
    return result;
  }

  double number() {
    const size_t length = std::min(rest_.find_first_not_of("+-.0123456789eE"), rest_.size());
    numbers_.clear();
    numbers_.str(std::string(rest_.substr(0, length)));
    rest_.remove_prefix(length);
    double result = 0;
    if (!(numbers_ >> result) || !numbers_.eof()) malformed();
    return result;
  }

  Json value(const std::string& key, int depth) {
    if (depth > kMaxDepth) fail_damaged_model("its header is nested more than ", kMaxDepth, " deep");
    if (++values_ > kMaxValues) fail_damaged_model("its header has more than ", kMaxValues, " values");
    Json json;
    json.key_ = key;
    if (accept("{")) {
      json.type_ = Json::Type::object;
      if (accept("}")) return json;
      do {
        require("\"");
        const std::string name = rest_of_string();
        require(":");
        json.children_.push_back(value(name, depth + 1));
      } while (accept(","));
      require("}");
    } else if (accept("[")) {
      json.type_ = Json::Type::array;
      if (accept("]")) return json;
      const std::string label = key.substr(0, 32);
      do {
        json.children_.push_back(value(label, depth + 1));
      } while (accept(","));
      require("]");
    } else if (accept("\"")) {
      json.type_ = Json::Type::string;
      json.string_ = rest_of_string();
    } else if (const bool truth = accept("true"); truth || accept("false")) {
      json.type_ = Json::Type::boolean;
      json.number_ = truth;
    } else if (!accept("null")) {
      json.type_ = Json::Type::number;
      json.number_ = number();
    }
    return json;
  }

  std::string_view rest_;
  std::istringstream numbers_;
  int values_ = 0;
};

Json Json::parse(std::string_view source) { return JsonParser(source).document(); }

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
