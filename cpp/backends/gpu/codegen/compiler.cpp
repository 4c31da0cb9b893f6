#include "backends/gpu/codegen/compiler.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <future>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <utility>

#include "support/checksum.hpp"
#include "support/library.hpp"
#include "support/thread_pool.hpp"

namespace freshet::cuda {
namespace {

// Each takes a few hundred megabytes.
constexpr int kMostThreads = 8;
constexpr std::chrono::seconds kLongWait{2};

struct Nvrtc {
  Library library;
  int (*version)(int*, int*) = library["nvrtcVersion"];
  int (*count_architectures)(int*) = library["nvrtcGetNumSupportedArchs"];
  int (*list_architectures)(int*) = library["nvrtcGetSupportedArchs"];
  int (*create)(void**, const char*, const char*, int, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*destroy)(void**) = library["nvrtcDestroyProgram"];
  int (*compile)(void*, int, const char* const*) = library["nvrtcCompileProgram"];
  int (*log_size)(void*, size_t*) = library["nvrtcGetProgramLogSize"];
  int (*log)(void*, char*) = library["nvrtcGetProgramLog"];
  int (*binary_size)(void*, size_t*) = library["nvrtcGetCUBINSize"];
  int (*binary)(void*, char*) = library["nvrtcGetCUBIN"];
  int major = 0, minor = 0;

  // In rising order.
  std::vector<int> architectures() const {
    int count = 0;
    count_architectures(&count);
    std::vector<int> all(count);
    list_architectures(all.data());
    return all;
  }
};

// The [cuda] extra is no remedy by itself: any release of 12 satisfies it, such as the one that torch has pinned.
const char* how_to_get_nvrtc(int architecture, int newest_major) {
  if (newest_major < 12) return "Upgrade the driver to one for CUDA 12 or later";
  // CUDA 12 ends at sm_121, and never knew sm_88 or sm_110.
  if (architecture > 121 || architecture == 88 || architecture == 110) {
    return "Run `pip install --upgrade nvidia-cuda-nvrtc`, with a driver for CUDA 13 or later";
  }
  return "Run `pip install --upgrade nvidia-cuda-nvrtc-cu12`, which is the [cuda] extra's package";
}

Nvrtc find_nvrtc(int architecture, const freshet_options& options, int newest_major) {
  std::vector<std::string> paths;
  for (const char* const* path = options.nvrtc; path && *path; ++path) paths.emplace_back(*path);
  paths.insert(paths.end(), {"libnvrtc.so.13", "libnvrtc.so.12"});
  std::string rejected;
  for (const std::string& path : paths) {
    const Library library(path);
    if (!library) continue;
    Nvrtc nvrtc{library};
    nvrtc.version(&nvrtc.major, &nvrtc.minor);
    const std::vector<int> known = nvrtc.architectures();
    if (nvrtc.major <= newest_major && std::count(known.begin(), known.end(), architecture) > 0) {
      // NVRTC opens this by name, and pip's build of 13 does not look beside itself.
      const Library builtins(
          std::filesystem::path(path).replace_filename(text("libnvrtc-builtins.so.", nvrtc.major, ".", nvrtc.minor)));
      return nvrtc;
    }
    const char* reason = "is too old, and can't compile for it";
    if (!known.empty() && architecture < known.front()) reason = "is too new, and can't compile for it";
    if (nvrtc.major > newest_major) reason = "is newer than NVIDIA's driver here";
    const std::string sentence = text("NVRTC ", nvrtc.major, ".", nvrtc.minor, " ", reason, ". ");
    if (rejected.find(sentence) == rejected.npos) rejected += sentence;
  }
  fail(FRESHET_BAD_DEVICE, "The GPU (sm_", architecture, ") needs CUDA's compiler library, NVRTC. ",
       rejected.empty() ? "It is not installed. " : rejected, how_to_get_nvrtc(architecture, newest_major),
       ", or use the device 'cpu'.");
}

std::string run_nvrtc(const Nvrtc& nvrtc, const std::string& source, const std::vector<std::string>& flags) {
  std::vector<const char*> names, contents, arguments;
  for (const Header& header : embedded_headers()) {
    names.push_back(header.name);
    contents.push_back(header.content);
  }
  for (const std::string& flag : flags) arguments.push_back(flag.c_str());
  void* program = nullptr;
  if (nvrtc.create(&program, source.c_str(), "model.cu", int(names.size()), contents.data(), names.data()) != 0) {
    throw std::bad_alloc();
  }
  const std::unique_ptr<void*, int (*)(void**)> owner(&program, nvrtc.destroy);
  const auto fetch = [&](auto get_size, auto get) {
    size_t size = 0;
    get_size(program, &size);
    std::string content(size, '\0');
    get(program, content.data());
    return content;
  };
  if (nvrtc.compile(program, int(arguments.size()), arguments.data()) != 0) {
    fail(FRESHET_BAD_DEVICE, "NVRTC could not compile the kernels. Use the device 'cpu', and please report this:\n",
         fetch(nvrtc.log_size, nvrtc.log).substr(0, 4000));
  }
  return fetch(nvrtc.binary_size, nvrtc.binary);
}

// An entry holds a checksum, then everything that its binary was made from, then the binary. So neither damage nor
// a clash of names can give a wrong kernel.
class CacheEntry {
 public:
  CacheEntry(const char* folder, std::string recipe) : recipe_(std::move(recipe)) {
    if (folder) path_ = std::filesystem::path(folder) / text(std::hex, crc32(recipe_), "-", recipe_.size(), ".kernels");
  }

  // Empty if there is none.
  std::string read() const {
    std::ostringstream file;
    file << std::ifstream(path_, std::ios::binary).rdbuf();
    const std::string content = file.str();
    const size_t start = content.find('\n') + 1 + recipe_.size();
    const std::string binary = content.substr(std::min(start, content.size()));
    return content == content_for(binary) ? binary : "";
  }

  // Failure is no error: it only costs the next process some time.
  void write(const std::string& binary) const {
    if (path_.empty()) return;
    std::error_code error;
    std::filesystem::create_directories(path_.parent_path(), error);
    const std::string partial = text(path_.string(), ".", std::random_device()(), ".partial");
    std::ofstream file(partial, std::ios::binary);
    file << content_for(binary);
    file.close();
    if (!file || std::rename(partial.c_str(), path_.c_str()) != 0) std::remove(partial.c_str());
  }

 private:
  std::string content_for(const std::string& binary) const { return text(crc32(binary), "\n", recipe_, binary); }

  std::string recipe_;
  std::filesystem::path path_;
};

}  // namespace

struct Compiler::Setup {
  Nvrtc nvrtc;
  std::vector<std::string> flags;
  std::string recipe;  // all but the source
  std::optional<std::string> cache;
  int threads;
  std::map<std::string, std::string> binaries{};  // by source; empty until it is compiled
  bool has_explained = false;
};

Compiler::Compiler(int architecture, const freshet_options& options, int newest_major) {
  for (const char* const* path = options.nvrtc; path && *path; ++path) nvrtc_paths_.emplace_back(*path);
  // The suffix adds Hopper's own matrix instructions.
  const char* suffix = architecture == 90 ? "a" : "";
  setup_ = std::make_shared<Setup>(Setup{
      find_nvrtc(architecture, options, newest_major),
      {text("--gpu-architecture=sm_", architecture, suffix), "--std=c++17", "--device-as-default-execution-space"},
      {},
      {},
      std::min(thread_count(options), kMostThreads)});
  if (options.kernel_cache) setup_->cache = options.kernel_cache;
  std::string& recipe = setup_->recipe = text("NVRTC ", setup_->nvrtc.major, ".", setup_->nvrtc.minor, "\n");
  for (const std::string& flag : setup_->flags) recipe += flag + "\n";
  for (const Header& header : embedded_headers()) recipe += header.content;
}

std::vector<std::string> Compiler::compile(const std::vector<std::string>& sources,
                                           const std::function<std::vector<std::string>()>& likely) const {
  Setup& setup = *setup_;
  const auto entry = [&](const std::string& source) {
    return CacheEntry(setup.cache ? setup.cache->c_str() : nullptr, setup.recipe + source);
  };
  std::map<std::string, std::string>& binaries = setup.binaries;
  std::vector<const std::string*> missing;
  const auto look_up = [&](const std::vector<std::string>& wanted) {
    for (const std::string& each : wanted) {
      auto& [source, binary] = *binaries.try_emplace(each).first;
      if (binary.empty()) binary = entry(source).read();
      if (binary.empty() && !std::count(missing.begin(), missing.end(), &source)) missing.push_back(&source);
    }
  };
  look_up(sources);
  if (likely && !missing.empty() && setup.threads > 1) look_up(likely());
  // The longest come first, and each thread takes the next that is left.
  std::sort(missing.begin(), missing.end(), [](const auto* a, const auto* b) { return a->size() > b->size(); });
  std::atomic<size_t> next{0};
  const auto compile_missing = [&] {
    ThreadPool(std::min(int(missing.size()), setup.threads)).run(int(missing.size()), {}, [&](int, int) {
      const std::string& source = *missing[next++];
      entry(source).write(binaries.at(source) = run_nvrtc(setup.nvrtc, source, setup.flags));
    });
  };
  if (!missing.empty()) {
    std::future<void> done = std::async(std::launch::async | std::launch::deferred, compile_missing);
    if (done.wait_for(kLongWait) == std::future_status::timeout && !std::exchange(setup.has_explained, true)) {
      std::fprintf(stderr, "Freshet is compiling this model's GPU kernels.%s\n",
                   setup.cache ? " Later runs will find them in its cache." : "");
    }
    done.get();
  }
  std::vector<std::string> result;
  for (const std::string& source : sources) result.push_back(binaries[source]);
  return result;
}

std::string compile(const std::string& source, int architecture, const freshet_options& options, int newest_major) {
  return Compiler(architecture, options, newest_major).compile({source})[0];
}

}  // namespace freshet::cuda
