// Runs the `freshet` command.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <vector>

#include "folders.hpp"
#include "refusal.hpp"

extern char** environ;

namespace freshet_lammps {

// Empty if it can't be read.
inline std::string read_file(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

// The command that pip installed with the package in this folder comes first: under a launcher, PATH may lack it or
// have another.
inline std::string freshet_command(const std::filesystem::path& package) {
  const std::filesystem::path site = package.parent_path();
  for (const std::filesystem::path& prefix : {site, site.parent_path().parent_path().parent_path()}) {
    const std::filesystem::path command = prefix / "bin" / "freshet";
    if (access(command.c_str(), X_OK) == 0) return command;
  }
  return "freshet";
}

class ScratchFolder {
 public:
  ScratchFolder() {
    for (const std::string& parent : {environment("TMPDIR"), std::string("/tmp"), std::string(".")}) {
      std::string pattern = parent + "/freshet-XXXXXX";
      if (parent.empty() || !mkdtemp(pattern.data())) continue;
      path_ = pattern;
      return;
    }
    refuse("No temporary folder can be made (", std::strerror(errno), ").");
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  std::string file(const char* name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

// Runs a program without a shell, and writes its standard error to the file `messages`. Returns the errno
// of a failure to start it.
inline int run(std::vector<std::string> words, const std::string& messages) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  // LAMMPS may be reading its deck from standard input.
  posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&streams, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, messages.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child;
  const int failure = posix_spawnp(&child, arguments[0], &streams, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  while (!failure && waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;
  return failure;
}

}  // namespace freshet_lammps
