#pragma once

#include "devices.hpp"

namespace freshet_lammps {

// A model's engines in the two precisions. Each is made on first use and then kept, so that a deck may change between
// them often. Only the one in use holds large arrays.
class Engines {
 public:
  // Collective. True if the engine in use has changed, and so needs its domain. See make_engine.
  bool select(bool float64, const freshet_model* model, const EngineSettings& settings, const Ranks& ranks,
              std::vector<std::string>& warnings);
  void drop(bool float64) { engines_[float64].reset(); }

  freshet_engine* in_use() const { return engines_[float64_].get(); }
  bool float64() const { return float64_; }
  const char* description(bool float64) const { return freshet_engine_inspect(engines_[float64].get()).description; }
  double memory() const;

 private:
  Engine engines_[2];
  bool float64_ = false, has_warned_ = false;
};

}  // namespace freshet_lammps
