#pragma once

#include <memory>

#include "freshet.h"
#include "ranks.hpp"
#include "settings.hpp"

namespace freshet_lammps {

struct FreeEngine {
  void operator()(freshet_engine* engine) const { freshet_engine_free(engine); }
};
using Engine = std::unique_ptr<freshet_engine, FreeEngine>;

// Collective. All ranks get the same kind of device, or the same Refusal. A GPU passed over adds to `warnings`.
Engine make_engine(const freshet_model* model, const EngineSettings& settings, bool float64, const Ranks& ranks,
                   std::vector<std::string>& warnings);

}  // namespace freshet_lammps
