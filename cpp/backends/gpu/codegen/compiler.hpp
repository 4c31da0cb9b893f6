#pragma once

#include <climits>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "freshet.h"

namespace freshet::cuda {

struct Header {
  const char *name, *content;
};

// The files of math/ and backends/gpu/kernels/, which the build embeds.
const std::vector<Header>& embedded_headers();

// Makes GPU binaries, from the disk cache or else with NVRTC. A driver can't load binaries from a later major version
// of CUDA than its own, which `newest_major` gives.
class Compiler {
 public:
  Compiler(int architecture, const freshet_options& options, int newest_major = INT_MAX);

  // One binary for each source. They are compiled on several threads, and a long wait is explained on standard error.
  // If there is anything to compile and a thread to spare, so are the sources that `likely` gives, for later calls.
  std::vector<std::string> compile(const std::vector<std::string>& sources,
                                   const std::function<std::vector<std::string>()>& likely = {}) const;

  // Those that the options name. CUDA's other libraries may lie beside them.
  const std::vector<std::string>& nvrtc_paths() const { return nvrtc_paths_; }

 private:
  std::vector<std::string> nvrtc_paths_;
  struct Setup;
  std::shared_ptr<Setup> setup_;
};

std::string compile(const std::string& source, int architecture, const freshet_options& options,
                    int newest_major = INT_MAX);

}  // namespace freshet::cuda
