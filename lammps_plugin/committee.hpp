#pragma once

#include <memory>

#include "elements.hpp"
#include "freshet_dispersion.h"
#include "ranks.hpp"
#include "settings.hpp"

namespace freshet_lammps {

struct FreeModel {
  void operator()(freshet_model* model) const { freshet_model_free(model); }
  void operator()(freshet_dispersion* dispersion) const { freshet_dispersion_free(dispersion); }
};
using Model = std::unique_ptr<freshet_model, FreeModel>;
using DispersionTerm = std::unique_ptr<freshet_dispersion, FreeModel>;

// The models that pair_coeff names, whose mean is the potential. Usually there is one.
class Committee {
 public:
  // Collective. False if the sources hold the models that are loaded already.
  bool load(const std::vector<std::string>& sources, const ModelSettings& settings, LAMMPS_NS::LAMMPS& lammps,
            std::vector<std::string>& warnings);

  size_t size() const { return members_.size(); }
  const freshet_model* operator[](size_t member) const { return members_[member].get(); }
  // Null if there is none. The members share it, and have none of their own.
  const freshet_dispersion* dispersion() const { return dispersion_.get(); }
  // The longest, without the dispersion's.
  double cutoff() const;
  bool unit_is_assumed() const;
  bool is_long_range() const;
  double float32_length() const;
  // Refuses an element that any member lacks.
  TypeElements elements_of(const std::vector<std::string>& symbols) const;

 private:
  std::vector<std::string> sources_;
  std::vector<size_t> hashes_;
  std::vector<Model> members_;
  DispersionTerm dispersion_;
};

}  // namespace freshet_lammps
