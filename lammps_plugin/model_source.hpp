#pragma once

#include <string>

#include "settings.hpp"

namespace freshet_lammps {

// The content of a .freshet file for `source`, which is such a file, an upstream file or a model's name. The last two,
// and any that gets dispersion, go through the `freshet` command, which caches its work.
// `remarks` gets what it says, for the log.
std::string read_model(const std::string& source, const ModelSettings& settings, std::string& remarks);

}  // namespace freshet_lammps
