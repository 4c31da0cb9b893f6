#include "model_source.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "folders.hpp"
#include "refusal.hpp"

namespace freshet_lammps {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxBytes = uintmax_t(16) << 30;  // as in Python
constexpr size_t kMaxHeader = 8 << 20, kMostBytesSent = 256 << 20, kPiece = 64 << 20;
constexpr size_t kStart = 1 << 20;  // of a file, which has the checksum of it all

bool is_model_file(const std::string& path) {
  constexpr std::string_view kSignature = R"({"__metadata__":{"format":"freshet")";
  char start[8 + kSignature.size()] = {};
  std::ifstream(path, std::ios::binary).read(start, sizeof start);
  return std::string_view(start + 8, kSignature.size()) == kSignature;
}

// Up to `size` bytes from `offset` on.
std::string read_part(FILE* file, size_t offset, size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(file && fseeko(file, off_t(offset), SEEK_SET) == 0 ? std::fread(bytes.data(), 1, size, file) : 0);
  return bytes;
}

// It has the graph, and the checksum of the rest.
std::string header_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  uint64_t size = 0;
  file.read(reinterpret_cast<char*>(&size), sizeof size);
  std::string header(std::min<uint64_t>(size, kMaxHeader), '\0');
  header.resize(file.read(header.data(), header.size()).gcount());
  return header;
}

// The head's name stands in the graph, which is JSON inside a JSON string.
bool holds_head(const std::string& header, const std::string& head) {
  return header.find(R"(\"head\":\")" + head + R"(\")") != header.npos;
}

ModelPath convert(const std::string& source, const ModelSettings& settings, std::string& remarks) {
  auto scratch = std::make_unique<ScratchFolder>();
  const std::string path = scratch->file("model.freshet");
  std::vector<std::string> command{freshet_command(library_folder(freshet_error)), "convert", "--output=" + path};
  for (const std::string& option : settings.options()) command.push_back(option);
  command.insert(command.end(), {"--", source});
  const int start_error = run(command, scratch->file("messages"));

  std::string messages = read_file(scratch->file("messages"));
  messages.erase(messages.find_last_not_of('\n') + 1);
  if (start_error) {
    refuse(is_model_file(expand_home(source)) ? "Dispersion is to be added to " : "There is no .freshet file ", source,
           ", and the command that converts models, ", command[0], ", can't be started (", std::strerror(start_error),
           ").");
  }
  // The command writes its file whole or not at all.
  if (!is_model_file(path)) refuse(command[0], " could not convert ", source, ".\n", messages);
  if (!messages.empty()) remarks = messages + '\n';
  return {path, std::move(scratch)};
}

// As a shell needs it, for the user to copy.
std::string shell_word(const std::string& word) {
  if (!word.empty() && word.find_first_of(" \t\n!\"#$&'()*;<>?[\\]`{|}") == word.npos) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

// LAMMPS drops the first byte of each letter in a deck that is not ASCII, and keeps the others.
bool has_mangled_letter(const std::string& word) {
  for (size_t i = 0; i < word.size(); ++i) {
    if ((word[i] & 0xC0) == 0x80 && (i == 0 || !(word[i - 1] & 0x80))) return true;
  }
  return false;
}

}  // namespace

ModelPath find_model(const std::string& source, const ModelSettings& settings, std::string& remarks) {
  const std::string path = expand_home(source);
  const std::optional<std::string>& head = settings.head;
  if (is_model_file(path) && !settings.dispersion) {
    if (std::error_code error; fs::file_size(path, error) > kMaxBytes && !error) {
      refuse(source, " is larger than the 16 GiB that a model may have. Check that it is the right file.");
    }
    if (head && !holds_head(header_of(path), *head)) {
      refuse(source, " does not hold the head '", *head,
             "'. A .freshet file has one head at most, so leave `head` out, ", "or give pair_coeff the upstream file.");
    }
    return {path, nullptr};
  }
  if (std::error_code error; has_mangled_letter(source) && !fs::exists(path, error)) {
    refuse("LAMMPS garbles letters that are not ASCII in a deck, and the model's path has some. Start LAMMPS with ",
           "`-var model PATH`, and write ${model} in pair_coeff.");
  }
  try {
    return convert(source, settings, remarks);
  } catch (const Refusal& refusal) {
    std::string options;
    for (const std::string& option : settings.options()) {
      const size_t equals = option.find('=');
      options += text(" ", option.substr(0, equals), " ", shell_word(option.substr(equals + 1)));
    }
    refuse(refusal.what(), "\nTo convert a model beforehand, run `freshet convert ", shell_word(source), options,
           " -o model.freshet` and give pair_coeff that file",
           settings.dispersion ? ", with no dispersion in pair_style." : ".");
  }
}

SharedModel::SharedModel(const Ranks& ranks, const std::string& path) {
  const size_t size = std::stoull(ranks.from_first([&] {
    file_.reset(std::fopen(path.c_str(), "rb"));
    struct stat status;
    if (!file_ || fstat(fileno(file_.get()), &status) != 0) refuse(path, " can't be read: ", std::strerror(errno), ".");
    return std::to_string(status.st_size);
  }));
  const bool is_large = size > kMostBytesSent;
  if (is_large) {
    const std::string first_path = ranks.from_first([&] { return path; });
    const std::string start = ranks.from_first([&] { return read_part(file_.get(), 0, kStart); });
    hash_ = std::hash<std::string>()(start);
    if (ranks.me() > 0) {
      file_.reset(std::fopen(first_path.c_str(), "rb"));
      if (read_part(file_.get(), 0, kStart) != start) file_.reset();
    }
    if (ranks.first_message(file_ ? "" : "no file").empty()) return;
  }
  const bool receives = !is_large || !file_;
  ranks.all_or_none([&] { content_.reserve(receives ? size : 0); });
  for (size_t offset = 0; offset < size; offset += kPiece) {  // MPI counts bytes in an int
    const std::string piece =
        ranks.from_first([&] { return read_part(file_.get(), offset, std::min(kPiece, size - offset)); });
    if (receives) content_ += piece;
  }
  if (is_large) return;
  file_.reset();
  hash_ = std::hash<std::string>()(content_);
}

freshet_status SharedModel::load(freshet_model** model) const {
  return file_ ? freshet_model_open(fileno(file_.get()), model)
               : freshet_model_load(content_.data(), content_.size(), model);
}

}  // namespace freshet_lammps
