#pragma once

#include <climits>
#include <string>
#include <vector>

#include "freshet.h"

namespace freshet::cuda {

struct Header {
  const char *name, *content;
};

// The files of math/ and backends/gpu/kernels/, which the build embeds.
const std::vector<Header>& embedded_headers();

// The GPU binary of `source`, from the disk cache or else from NVRTC. A driver can't load binaries from a later major
// version of CUDA than its own, which `newest_major` gives.
std::string compile(const std::string& source, int architecture, const freshet_options& options,
                    int newest_major = INT_MAX);

}  // namespace freshet::cuda
