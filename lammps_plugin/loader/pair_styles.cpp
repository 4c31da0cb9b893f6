#include "pair_styles.hpp"

#include <sys/file.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <tuple>

#include "command.hpp"
#include "fingerprint.hpp"

namespace freshet_lammps {
namespace {

namespace fs = std::filesystem;

// The shortest name comes first, which in the package is the usual layout's.
std::vector<std::string> libraries_in(const fs::path& folder, const std::string& prefix) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename().string().rfind(prefix, 0) == 0 && path.extension() == ".so") paths.push_back(path);
  }
  std::sort(paths.begin(), paths.end(), [](const std::string& a, const std::string& b) {
    return a.size() == b.size() ? a < b : a.size() < b.size();
  });
  return paths;
}

// Lets one of the ranks and jobs that share a cache compile while the others wait. The file holds the last failure,
// so that a thousand ranks don't repeat it in turn.
class BuildLock {
 public:
  explicit BuildLock(const std::string& name) {
    std::error_code ignored;
    fs::create_directories(cache_folder("lammps"), ignored);
    // Some parallel file systems have no locks. Then each node compiles, which is wasteful but safe.
    if (!take(cache_folder("lammps") + "/" + name)) take(text("/tmp/freshet-", getuid(), "-", name));
  }
  BuildLock(const BuildLock&) = delete;
  ~BuildLock() { release(); }

  // Empty unless a build failed while this process waited.
  const std::string& recent_failure() const { return recent_failure_; }

  void note_failure(const std::string& message) const {
    // The first line makes each note differ from the one before it.
    const std::string note = text(std::chrono::system_clock::now().time_since_epoch().count(), '\n', message);
    if (ftruncate(file_, 0) == 0) std::ignore = pwrite(file_, note.data(), note.size(), 0);
  }

 private:
  bool take(const std::string& path) {
    file_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    const std::string before = note();
    while (flock(file_, LOCK_EX) != 0) {
      if (errno == EINTR) continue;
      release();
      return false;
    }
    if (const std::string after = note(); after != before) recent_failure_ = after.substr(after.find('\n') + 1);
    return true;
  }

  std::string note() const {
    std::string content(1 << 16, '\0');
    content.resize(std::max<ssize_t>(pread(file_, content.data(), content.size(), 0), 0));
    return content;
  }

  void release() {
    if (file_ >= 0) close(file_);
    file_ = -1;
  }

  int file_ = -1;
  std::string recent_failure_;
};

class Search {
 public:
  explicit Search(void* lammps) : lammps_(lammps) {
    if (!version_of_ || !setting_) {
      refuse("Freshet can't see the functions of this LAMMPS. Build LAMMPS with -DBUILD_SHARED_LIBS=on, or compile ",
             "Freshet into it.");
    }
    name_ = text("pair_freshet-", version_of_(lammps));
  }

  void* open_or_compile() {
    // Loaded first, so that a pair style finds it wherever that is kept.
    if (!dlopen((package_ + "/" FRESHET_CORE).c_str(), RTLD_NOW)) {
      refuse("Freshet's core can't be loaded: ", dlerror(), ". Install Freshet again.");
    }
    if (void* library = open_fitting()) return library;

    // Another build of the same version may fail for its own reasons, so each has its own lock.
    const BuildLock lock(text(name_, "-", std::hash<std::string>()(binary()), ".lock"));
    if (void* library = open_fitting()) return library;
    if (!lock.recent_failure().empty()) refuse(lock.recent_failure());
    const std::string report = compile();
    if (void* library = open_fitting()) return library;

    const std::string failure =
        text("Freshet has no pair style that fits this LAMMPS, version ", version_of_(lammps_), ", in ", package_,
             " or ", cache_folder("lammps"), ", and could not compile one.\n", report, misfits_,
             "Run `freshet lammps-plugin --build LAMMPS_SOURCE` with the folder of this LAMMPS's source, of the same ",
             "version and update, then start again.");
    lock.note_failure(failure);
    refuse(failure);
  }

 private:
  void* open_fitting() {
    misfits_.clear();
    // freshet/lammps/build.py gives these names.
    std::vector<std::string> paths = libraries_in(cache_folder("lammps"), name_ + "-" FRESHET_FINGERPRINT "-");
    for (const std::string& path : libraries_in(package_, name_)) paths.push_back(path);
    for (const std::string& path : paths) {
      void* library = dlopen(path.c_str(), RTLD_NOW);
      if (!library) {
        misfits_ += text(dlerror(), ".\n");
        continue;
      }
      auto* check = find<const char*(void*)>(library, "freshet_misfit");
      const char* misfit = check ? check(lammps_) : "is no pair style";
      if (!misfit) return library;
      misfits_ += text(path, " ", misfit, ".\n");
      dlclose(library);
    }
    return nullptr;
  }

  // The file that holds LAMMPS's code: its library, or else the program.
  std::string binary() const {
    Dl_info found{};
    dladdr(reinterpret_cast<void*>(version_of_), &found);
    std::error_code error;
    const fs::path path = found.dli_fname ? found.dli_fname : "";
    // A program is known only by the word that started it.
    if (path.filename().string().rfind("liblammps", 0) != 0) {
      if (const fs::path program = fs::canonical("/proc/self/exe", error); !error) return program;
    }
    const fs::path resolved = fs::canonical(path, error);
    return error ? path : resolved;
  }

  const char* sizes() const {
    if (setting_(lammps_, "tagint") == 8) return "bigbig";
    return setting_(lammps_, "bigint") == 8 ? "smallbig" : "smallsmall";
  }

  // Returns what the command said.
  std::string compile() const {
    std::fputs("Freshet has no pair style for this LAMMPS yet. Compiling one takes about a minute, once.\n", stderr);
    const ScratchFolder scratch;
    const std::string command = freshet_command(package_), messages = scratch.file("messages");
    const int error = run({command, "lammps-plugin", "--build=" + binary(), "--sizes", sizes()}, messages);
    if (error) return text("The command ", command, " can't be started (", std::strerror(error), ").\n");
    return read_file(messages);
  }

  void* lammps_;
  int (*version_of_)(void*) = find<int(void*)>(RTLD_DEFAULT, "lammps_version");
  int (*setting_)(void*, const char*) = find<int(void*, const char*)>(RTLD_DEFAULT, "lammps_extract_setting");
  const std::string package_ = library_folder(open_pair_style);
  std::string name_, misfits_;
};

}  // namespace

void* open_pair_style(void* lammps) { return Search(lammps).open_or_compile(); }

}  // namespace freshet_lammps
