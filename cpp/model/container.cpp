#include "model/container.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "support/checksum.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

constexpr std::string_view kSignature = R"({"__metadata__":{"format":"freshet")";
constexpr std::string_view kVersionKey = R"(,"version":")";
constexpr std::string_view kOldestVersion = "1", kNewestVersion = "5";
constexpr uint64_t kMaxHeader = 8 << 20;

void check_version(std::string_view version) {
  if (version.size() == 1 && version >= kOldestVersion && version <= kNewestVersion) return;
  fail(FRESHET_BAD_MODEL, "This .freshet file has format version ", version.substr(0, 16),
       ", and this release reads up to version ", kNewestVersion, ". Upgrade Freshet.");
}

const char* remedy_for(std::string_view foreign) {
  const std::string_view start = foreign.substr(0, 1024);
  const auto has = [&](std::string_view text) { return start.find(text) != start.npos; };
  if (start.empty()) return "It is empty. Download or copy it again.";
  if (has("version https://git-lfs")) return "It is a Git LFS pointer. Run `git lfs pull` in its repository.";
  if (has("<!DOCTYPE") || has("<!doctype") || has("<html") || has("<?xml")) {
    return "It is an HTML or XML page, such as a server's error page. Download it again, from the link to the raw "
           "file.";
  }
  return "Make one with `freshet convert`.";
}

template <class Stored>
std::vector<double> widen(std::string_view bytes) {
  std::vector<double> values(bytes.size() / sizeof(Stored));
  for (size_t i = 0; i < values.size(); ++i) {
    Stored stored;
    std::memcpy(&stored, bytes.data() + i * sizeof stored, sizeof stored);
    values[i] = stored;
  }
  return values;
}

}  // namespace

Container::Container(std::string_view content) : content_(content) { read_header(content, content.size()); }

Container::Container(std::shared_ptr<OpenFile> file) : file_(std::move(file)) {
  read_header(file_->start(8 + kMaxHeader), file_->size());
}

void Container::read_header(std::string_view content, size_t file_size) {
  if (content.size() < 8 || content.substr(8, kSignature.size()) != kSignature) {
    fail(FRESHET_BAD_MODEL, "This is not a .freshet file. ", remedy_for(content));
  }
  // First, because a later version may change all that follows.
  if (const std::string_view rest = content.substr(8 + kSignature.size()); rest.rfind(kVersionKey, 0) == 0) {
    const std::string_view start = rest.substr(kVersionKey.size(), 16);
    if (const size_t end = start.find('"'); end != start.npos) check_version(start.substr(0, end));
  }
  uint64_t header_size;
  std::memcpy(&header_size, content.data(), 8);
  if (header_size > kMaxHeader) fail_damaged_model("its header is too large");
  if (header_size > content.size() - 8) fail_damaged_model("it is truncated");
  header_ = Json::parse(content.substr(8, header_size));
  data_start_ = 8 + header_size;
  data_size_ = file_size - data_start_;

  const Json& metadata = header_["__metadata__"];
  check_version(metadata["version"].string());
  for (const Json& entry : header_.members()) {
    if (&entry == &metadata) continue;
    for (const Json& offset : entry["data_offsets"].array(2)) {
      if (offset.number() > double(data_size_)) fail_damaged_model("it is truncated");
    }
    entries_[entry.key()] = &entry;
  }
  const std::string& graph = metadata["graph"].string();
  const uint32_t checksum =
      file_ ? file_->checksum(data_start_, crc32(graph)) : crc32(content.substr(data_start_), crc32(graph));
  if (metadata["crc32"].string() != std::to_string(checksum)) fail_damaged_model("its checksum does not match");
  graph_ = Json::parse(graph);
}

StoredTensor Container::locate(const Json& name, std::initializer_list<int> shape) {
  const auto found = entries_.find(name.string());
  if (found == entries_.end()) fail_damaged_model("the tensor of '", name.key(), "' is missing");
  const Json& entry = *found->second;

  StoredTensor tensor;
  double count = 1;
  for (const Json& extent : entry["shape"].array(3)) {
    tensor.shape.push_back(int(extent.integer(0, 1 << 24)));
    count *= tensor.shape.back();
  }
  if (!std::equal(shape.begin(), shape.end(), tensor.shape.begin(), tensor.shape.end(),
                  [](int wanted, int extent) { return wanted == kAny || wanted == extent; })) {
    fail_damaged_model("'", name.key(), "' has the wrong shape");
  }

  const std::vector<Json>& offsets = entry["data_offsets"].array(2);
  if (offsets.size() != 2) fail_damaged_model("'", name.key(), "' has no place");
  const int64_t begin = offsets[0].integer(0, int64_t(data_size_));
  tensor.offset = data_start_ + begin;
  tensor.size = offsets[1].integer(begin, int64_t(data_size_)) - begin;
  // Tensors that share bytes could make a small file fill the memory.
  taken_ += tensor.size;
  if (taken_ > data_size_) fail_damaged_model("its tensors overlap");

  const std::string& type = entry["dtype"].string();
  if (type != "F64" && type != "F32" && type != "I32") fail_damaged_model("'", name.key(), "' has an unknown type");
  if (count * (type == "F64" ? 8 : 4) != double(tensor.size)) {
    fail_damaged_model("'", name.key(), "' has the wrong size");
  }
  using Type = StoredTensor::Type;
  tensor.type = type == "F64" ? Type::f64 : type == "F32" ? Type::f32 : Type::i32;
  tensor.file = file_;
  if (!file_) tensor.bytes = content_.substr(tensor.offset, tensor.size);
  return tensor;
}

Tensor Container::take(const Json& name, std::initializer_list<int> shape) {
  const StoredTensor stored = locate(name, shape);
  std::string read(file_ ? stored.size : 0, '\0');
  if (file_) file_->read(stored.offset, stored.size, read.data());
  const std::string_view bytes = file_ ? std::string_view(read) : stored.bytes;
  Tensor tensor{stored.shape, stored.with_type([&](auto zero) { return widen<decltype(zero)>(bytes); })};
  if (!std::all_of(tensor.values.begin(), tensor.values.end(), [](double value) { return std::isfinite(value); })) {
    fail_not_finite(name);
  }
  return tensor;
}

void fail_not_finite(const Json& name) {
  fail(FRESHET_BAD_MODEL, "The model's '", name.key(),
       "' holds NaN or infinity. Export the model from a healthy checkpoint.");
}

}  // namespace freshet
