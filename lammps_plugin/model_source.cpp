#include "model_source.hpp"

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "command.hpp"
#include "folders.hpp"
#include "freshet.h"
#include "refusal.hpp"

namespace freshet_lammps {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kMaxBytes = INT32_MAX;  // MPI counts them in an int

bool is_model_file(const std::string& path) {
  constexpr std::string_view kSignature = R"({"__metadata__":{"format":"freshet")";
  char start[8 + kSignature.size()] = {};
  std::ifstream(path, std::ios::binary).read(start, sizeof start);
  return std::string_view(start + 8, kSignature.size()) == kSignature;
}

// The head's name stands in the graph, which is JSON inside a JSON string.
bool holds_head(const std::string& content, const std::string& head) {
  return content.find(R"(\"head\":\")" + head + R"(\")") != content.npos;
}

std::string convert(const std::string& source, const ModelSettings& settings, std::string& remarks) {
  const ScratchFolder scratch;
  std::vector<std::string> command{freshet_command(library_folder(freshet_error)), "convert",
                                   "--output=" + scratch.file("model.freshet")};
  for (const std::string& option : settings.options()) command.push_back(option);
  command.insert(command.end(), {"--", source});
  const int start_error = run(command, scratch.file("messages"));

  // The command writes its file whole or not at all.
  std::string content = read_file(scratch.file("model.freshet"));
  std::string messages = read_file(scratch.file("messages"));
  messages.erase(messages.find_last_not_of('\n') + 1);
  if (start_error) {
    refuse(is_model_file(expand_home(source)) ? "Dispersion is to be added to " : "There is no .freshet file ", source,
           ", and the command that converts models, ", command[0], ", can't be started (", std::strerror(start_error),
           ").");
  }
  if (content.empty()) refuse(command[0], " could not convert ", source, ".\n", messages);
  if (!messages.empty()) remarks = messages + '\n';
  return content;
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

std::string read_model(const std::string& source, const ModelSettings& settings, std::string& remarks) {
  const std::string path = expand_home(source);
  const std::optional<std::string>& head = settings.head;
  if (is_model_file(path) && !settings.dispersion) {
    if (std::error_code error; fs::file_size(path, error) > kMaxBytes && !error) {
      refuse(source, " is larger than the 2 GiB that a model may have in LAMMPS. Check that it is the right file.");
    }
    std::string content = read_file(path);
    if (head && !holds_head(content, *head)) {
      refuse(source, " does not hold the head '", *head,
             "'. A .freshet file has one head at most, so leave `head` out, ", "or give pair_coeff the upstream file.");
    }
    return content;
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

}  // namespace freshet_lammps
