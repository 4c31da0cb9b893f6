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
  void drop(bool float64) { sets_[float64] = {}; }

  freshet_engine* in_use(size_t member) const { return sets_[float64_].members[member].get(); }
  bool float64() const { return float64_; }
  const char* description(bool float64) const {
    return freshet_engine_inspect(sets_[float64].members[0].get()).description;
  }
  double memory() const;

 private:
  // All on one device.
  struct Set {
    std::vector<Engine> members;
  };

  Set sets_[2];
  bool float64_ = false, has_warned_ = false;
};

}  // namespace freshet_lammps
