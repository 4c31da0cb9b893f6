#include "compute_deviation.hpp"

#include "atom.h"
#include "error.h"
#include "force.h"
#include "pair_freshet.hpp"
#include "refusal.hpp"
#include "update.h"

namespace freshet_lammps {

using namespace LAMMPS_NS;

ComputeDeviation::ComputeDeviation(LAMMPS* lammps, int count, char** words) : Compute(lammps, count, words) {
  peratom_flag = 1;
  size_peratom_cols = 0;
  if (count > 3) instance_ = whole_number(words[3]).value_or(0);
  if (count > 4 || (count == 4 && instance_ == 0)) {
    stop("Its only argument is N, for the Nth freshet of a hybrid pair style.");
  }
}

void ComputeDeviation::init() { pair(); }

// The pair style measures at every evaluation, so fix halt and others may ask on any step without notice.
void ComputeDeviation::compute_peratom() {
  invoked_peratom = update->ntimestep;
  const Deviations& deviations = pair().deviations();
  if (!Ranks(comm).first_message(deviations.are_current(*lmp) ? "" : "stale").empty()) {
    stop("The forces are not yet known for this step and these atoms. Between runs, add `run 0` first.");
  }
  values_.resize(atom->nlocal + 1);  // LAMMPS takes a null vector for an error
  for (int i = 0; i < atom->nlocal; ++i) values_[i] = atom->mask[i] & groupbit ? deviations[i] : 0;
  vector_atom = values_.data();
}

double ComputeDeviation::memory_usage() { return double(values_.capacity() * sizeof(double)); }

void ComputeDeviation::stop(const std::string& message) const {
  error->all(FLERR, "Compute freshet/deviation: " + message);
}

// Looked up each time, since pair_style may replace it between runs.
const PairFreshet& ComputeDeviation::pair() const {
  constexpr const char* kStyle = "^freshet";
  const auto* found = dynamic_cast<const PairFreshet*>(force->pair_match(kStyle, 0, instance_));
  const bool several = force->pair_match(kStyle, 0, 1) != force->pair_match(kStyle, 0, 2);
  if (instance_ > 1 && !(found && several)) stop(text("The pair style has no freshet number ", instance_, "."));
  if (!found && several) stop("The hybrid pair style has several of freshet. Add the number of the one to read.");
  if (!found || !found->is_committee()) {
    stop("It needs pair_style freshet with a committee. Give pair_coeff two or more models before the elements.");
  }
  return *found;
}

}  // namespace freshet_lammps

// For loader.cpp.
extern "C" __attribute__((visibility("default"))) void* freshet_create_deviation(void* lammps, int count,
                                                                                 char** words) {
  auto* compute = new freshet_lammps::ComputeDeviation(static_cast<LAMMPS_NS::LAMMPS*>(lammps), count, words);
  return static_cast<LAMMPS_NS::Compute*>(compute);
}
