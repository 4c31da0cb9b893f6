#pragma once

#include "committee.hpp"
#include "devices.hpp"

namespace freshet_lammps {

// A committee's engines in the two precisions. Those of one precision are made on first use and then kept, so that a
// deck may change between them often. Only those in use hold large arrays.
class Engines {
 public:
  // Collective. True if the engines in use have changed, and so need their domain. See make_engine.
  bool select(bool float64, const Committee& committee, const EngineSettings& settings, const Ranks& ranks,
              std::vector<std::string>& warnings);
  void drop(bool float64) {
    sets_[float64] = {};
    selected_ = false;
  }

  freshet_engine* in_use(size_t member) const { return sets_[float64_].members[member].get(); }
  freshet_dispersion_engine* dispersion() const { return sets_[float64_].dispersion.get(); }
  bool float64() const { return float64_; }
  const char* description(bool float64) const {
    return freshet_engine_inspect(sets_[float64].members[0].get()).description;
  }
  double memory() const;

 private:
  struct FreeDispersion {
    void operator()(freshet_dispersion_engine* engine) const { freshet_dispersion_engine_free(engine); }
  };
  // All on one device.
  struct Set {
    freshet_options options{};
    std::vector<Engine> members;
    std::unique_ptr<freshet_dispersion_engine, FreeDispersion> dispersion;

    int64_t dispersion_memory() const { return dispersion ? freshet_dispersion_engine_memory(dispersion.get()) : 0; }
  };

  Set sets_[2];
  bool selected_ = false, float64_ = false, has_warned_ = false;
};

}  // namespace freshet_lammps
