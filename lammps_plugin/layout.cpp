// Checks that the running LAMMPS lays out its classes as the headers did. The version number is not enough: the updates
// of a release share one, and those of 22 Jul 2025 moved members of Pair.
#include "atom.h"
#include "comm.h"
#include "domain.h"
#include "force.h"
#include "library.h"
#include "pair.h"
#include "update.h"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

// LAMMPS's constructor writes its defaults, and this reads them back.
class PairProbe : public Pair {
 public:
  explicit PairProbe(LAMMPS* lammps) : Pair(lammps) {}
  void compute(int, int) override {}
  void settings(int, char**) override {}
  void coeff(int, char**) override {}

  bool has_defaults() const {
    return single_enable == 1 && restartinfo == 1 && reinitflag == 1 && centroidstressflag == CENTROID_SAME &&
           ncoultablebits == 12 && compute_flag == 1 && instance_me == instance_total - 1;
  }

  char room_for_a_larger_pair[1024];
};

// The C interface gives the true addresses of some members.
bool members_are_in_place(LAMMPS* lammps) {
  const auto is_at = [&](const char* name, const void* address) {
    return lammps_extract_global(lammps, name) == address;
  };
  return is_at("nlocal", &lammps->atom->nlocal) && is_at("nbonds", &lammps->atom->nbonds) &&
         is_at("ntypes", &lammps->atom->ntypes) && is_at("q_flag", &lammps->atom->q_flag) &&
         is_at("triclinic", &lammps->domain->triclinic) && is_at("boxlo", lammps->domain->boxlo) &&
         is_at("ntimestep", &lammps->update->ntimestep) && is_at("units", lammps->update->unit_style) &&
         lammps_extract_setting(lammps, "world_size") == lammps->comm->nprocs &&
         lammps_extract_setting(lammps, "newton_pair") == lammps->force->newton_pair;
}

}  // namespace
}  // namespace freshet_lammps

// For loader.cpp: why this library can't serve that LAMMPS, or null if it can.
extern "C" __attribute__((visibility("default"))) const char* freshet_misfit(void* handle) {
  using namespace freshet_lammps;
  auto* lammps = static_cast<LAMMPS*>(handle);
  if (lammps_extract_setting(lammps, "tagint") != sizeof(tagint)) {
    return "has atom IDs of another size; CXXFLAGS=-DLAMMPS_BIGBIG selects 64 bits";
  }
  if (!members_are_in_place(lammps) || !PairProbe(lammps).has_defaults()) {
    return "is for another update or build of this version";
  }
  return nullptr;
}
