// Stands in for NVRTC: writes a program's files into a folder, and has compiler.py compile them.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace {

struct Program {
  std::vector<std::pair<std::string, std::string>> files;
  std::string log, binary;
};

std::string read(const std::filesystem::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

}  // namespace

extern "C" {

// Freshet's cache goes by the version, so this keeps emulated kernels apart from real ones and from outdated ones.
int nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = EMULATOR_VERSION, 0; }

int nvrtcGetNumSupportedArchs(int* count) { return *count = 1, 0; }

int nvrtcGetSupportedArchs(int* architectures) {
  const char* chosen = std::getenv("FRESHET_EMULATED_SM");
  return *architectures = chosen ? std::atoi(chosen) : 90, 0;
}

int nvrtcCreateProgram(Program** program, const char* source, const char*, int headers, const char* const* contents,
                       const char* const* names) {
  *program = new Program{{{"program.cu", source}}, "", ""};
  for (int i = 0; i < headers; ++i) (*program)->files.emplace_back(names[i], contents[i]);
  return 0;
}

int nvrtcCompileProgram(Program* program, int count, const char* const* options) {
  constexpr int kCompilationFailed = 6;
  std::string name = std::filesystem::temp_directory_path() / "emulated-program-XXXXXX";
  if (!mkdtemp(name.data())) return program->log = "Can't make " + name, kCompilationFailed;
  const std::filesystem::path folder = name;
  for (const auto& [file, content] : program->files) {
    std::filesystem::create_directories((folder / file).parent_path());
    std::ofstream(folder / file) << content;
  }
  std::vector<const char*> command{EMULATOR_PYTHON, "-E", "-S", EMULATOR_COMPILER, name.c_str()};
  command.insert(command.end(), options, options + count);
  command.push_back(nullptr);
  pid_t process;
  if (posix_spawn(&process, command[0], nullptr, nullptr, const_cast<char**>(command.data()), environ) == 0) {
    while (waitpid(process, nullptr, 0) < 0 && errno == EINTR) continue;
  }
  program->log = read(folder / "log");
  program->binary = read(folder / "binary");
  std::filesystem::remove_all(folder);
  return program->binary.empty() ? kCompilationFailed : 0;
}

int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, 0; }
int nvrtcGetProgramLog(Program* program, char* log) { return log[program->log.copy(log, std::string::npos)] = 0; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->binary.size(), 0; }
int nvrtcGetCUBIN(Program* program, char* binary) { return program->binary.copy(binary, std::string::npos), 0; }
}
