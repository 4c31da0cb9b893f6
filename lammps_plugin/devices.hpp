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
// `options` is set to those that the engine was made with, for others on its device.
Engine make_engine(const freshet_model* model, const EngineSettings& settings, bool float64, const Ranks& ranks,
                   std::vector<std::string>& warnings, freshet_options& options);

Engine create_engine(const freshet_model* model, const freshet_options& options);
// Calls one of the core's functions that take options, after adding where a GPU's compiler and kernels are. Refuses if
// it fails.
void create_with(freshet_options options, const std::function<freshet_status(const freshet_options*)>& create);

}  // namespace freshet_lammps
