#pragma once

#include <cstdio>
#include <memory>
#include <string>

#include "command.hpp"
#include "freshet.h"
#include "ranks.hpp"
#include "settings.hpp"

namespace freshet_lammps {

struct ModelPath {
  std::string path;
  std::unique_ptr<ScratchFolder> scratch;  // holds the file, if it is a conversion
};

// A .freshet file for `source`, which is such a file, an upstream file or a model's name. The last two, and any that
// gets dispersion, go through the `freshet` command, which caches its work. `remarks` gets what it says, for the log.
ModelPath find_model(const std::string& source, const ModelSettings& settings, std::string& remarks);

// Rank 0's .freshet file, on every rank, even if it changes or they can't see it. It is sent to them, unless it is
// large and they can open it: then the core leaves its experts in the file.
class SharedModel {
 public:
  // Collective. Only rank 0's `path` counts.
  SharedModel(const Ranks& ranks, const std::string& path);

  size_t hash() const { return hash_; }
  freshet_status load(freshet_model** model) const;

 private:
  struct Close {
    void operator()(FILE* file) const { std::fclose(file); }
  };
  std::unique_ptr<FILE, Close> file_;
  std::string content_;  // if there is no file
  size_t hash_;
};

}  // namespace freshet_lammps
