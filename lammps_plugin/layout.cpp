// Checks that the running LAMMPS lays out its classes as the headers did. The version number is not enough: the updates
// of a release share one, and those of 22 Jul 2025 moved members of Pair twice. Each check is safe in any layout once
// those before it have passed.
#include <dlfcn.h>
#ifdef __linux__
#include <link.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <vector>

#include "atom.h"
#include "comm.h"
#include "compute.h"
#include "domain.h"
#include "force.h"
#include "library.h"
#include "neighbor.h"
#include "pair.h"
#include "update.h"

namespace freshet_lammps {
namespace {

using namespace LAMMPS_NS;

// An object that LAMMPS's constructor has built in poisoned memory. So even a zero is evidence, and a class that is
// larger than in the headers does no harm.
template <class Class>
class Specimen {
 public:
  template <class... Arguments>
  explicit Specimen(Arguments... arguments) {
    // Volatile, or the compiler would drop stores that precede a constructor.
    for (volatile unsigned char& byte : bytes_) byte = kPoison;
    object_ = new (bytes_) Class(arguments...);
  }
  Specimen(const Specimen&) = delete;
  ~Specimen() { object_->Class::~Class(); }

  Class* operator->() const { return object_; }
  bool stays_in_bounds() const {
    return std::all_of(bytes_ + sizeof(Class), std::end(bytes_), [](unsigned char byte) { return byte == kPoison; });
  }

 private:
  static constexpr unsigned char kPoison = 0xa5;
  alignas(std::max_align_t) unsigned char bytes_[sizeof(Class) + 4096];
  Class* object_;
};

// A command's words, as LAMMPS takes them.
class Words {
 public:
  Words(std::initializer_list<std::string> words) : words_(words) {
    for (std::string& word : words_) pointers_.push_back(word.data());
  }
  int count() const { return int(words_.size()); }
  char** data() { return pointers_.data(); }

 private:
  std::vector<std::string> words_;
  std::vector<char*> pointers_;
};

// In the Itanium ABI, an object starts with the address of its vtable, and a pointer to a virtual method with an offset
// into that.
void* const* vtable_of(const void* object) { return *static_cast<void* const* const*>(object); }

template <class Method>
size_t slot_of(Method method) {
  size_t offset;
  std::memcpy(&offset, &method, sizeof offset);
  return offset / sizeof(void*);
}

Dl_info locate(const void* address) {
  Dl_info found{};
  dladdr(address, &found);
  return found;
}

// The methods that a probe inherits from LAMMPS's library must be in the slots where the base class has them.
bool vtables_agree(const void* probe, size_t slots, const char* vtable_symbol) {
  constexpr size_t kEntriesBeforeSlots = 2;
  auto* const* theirs = static_cast<void* const*>(dlsym(RTLD_DEFAULT, vtable_symbol));
  if (!theirs) return false;
#ifdef __GLIBC__
  Dl_info found;
  void* symbol = nullptr;
  if (!dladdr1(theirs, &found, &symbol, RTLD_DL_SYMENT) || !symbol) return false;
  if (static_cast<const ElfW(Sym)*>(symbol)->st_size != (kEntriesBeforeSlots + slots) * sizeof(void*)) return false;
#endif
  void* const* ours = vtable_of(probe);
  const void* this_library = locate(ours).dli_fbase;
  for (size_t slot = 0; slot < slots; ++slot) {
    if (ours[slot] != theirs[kEntriesBeforeSlots + slot] && locate(ours[slot]).dli_fbase != this_library) return false;
  }
  return true;
}

class PairProbe : public Pair {
 public:
  explicit PairProbe(LAMMPS* lammps) : Pair(lammps) {}
  void compute(int, int) override {}
  void settings(int, char**) override {}
  void coeff(int, char**) override {}
  virtual void after_inherited() {}

  bool fits(LAMMPS* lammps) {
    return refers_to(lammps) && has_defaults() && follows_requests() &&
           vtables_agree(this, slot_of(&PairProbe::after_inherited), "_ZTVN9LAMMPS_NS4PairE");
  }

 private:
  // Every style holds references to the members of the class LAMMPS.
  bool refers_to(LAMMPS* lammps) const {
    return lmp == lammps && &memory == &lammps->memory && &error == &lammps->error && &input == &lammps->input &&
           &atom == &lammps->atom && &update == &lammps->update && &neighbor == &lammps->neighbor &&
           &comm == &lammps->comm && &domain == &lammps->domain && &force == &lammps->force &&
           &modify == &lammps->modify;
  }

  bool has_defaults() const {
    return !eatom && !vatom && !cvatom && !cutsq && !setflag && comm_forward == 0 && comm_reverse == 0 &&
           comm_reverse_off == 0 && single_enable == 1 && restartinfo == 1 && one_coeff == 0 && manybody_flag == 0 &&
           reinitflag == 1 && centroidstressflag == CENTROID_SAME && ncoultablebits == 12 && allocated == 0 &&
           compute_flag == 1 && copymode == 0;
  }

  // Each request must raise its own flag and no other.
  bool follows_requests() {
    no_virial_fdotr_compute = 1;
    centroidstressflag = CENTROID_AVAIL;
    const auto raises = [&](int energy, int stress, const int& wanted) {
      Pair::ev_setup(energy, stress, /*alloc=*/0);
      const auto flags = {&eflag_global, &eflag_atom, &vflag_global, &vflag_atom, &cvflag_atom};
      return std::all_of(flags.begin(), flags.end(), [&](const int* flag) { return bool(*flag) == (flag == &wanted); });
    };
    eng_vdwl = virial[5] = 1;
    return raises(ENERGY_GLOBAL, 0, eflag_global) && raises(ENERGY_ATOM, 0, eflag_atom) &&
           raises(0, VIRIAL_FDOTR, vflag_global) && raises(0, VIRIAL_ATOM, vflag_atom) &&
           raises(0, VIRIAL_CENTROID, cvflag_atom) && eng_vdwl == 0 && virial[5] == 0;
  }
};

class ComputeProbe : public Compute {
 public:
  ComputeProbe(LAMMPS* lammps, Words* words) : Compute(lammps, words->count(), words->data()) {}
  void init() override {}
  virtual void after_inherited() {}

  bool fits() const {
    return igroup == 0 && groupbit == 1 && !vector_atom && peratom_flag == 0 && invoked_scalar == -1 &&
           invoked_peratom == -1 && dynamic_group_allow == 1 && copymode == 0 &&
           vtables_agree(this, slot_of(&ComputeProbe::after_inherited), "_ZTVN9LAMMPS_NS7ComputeE");
  }
};

bool pair_fits(LAMMPS* lammps) {
  const Specimen<PairProbe> pair(lammps);
  return pair.stays_in_bounds() && pair->fits(lammps);
}

bool compute_fits(LAMMPS* lammps) {
  Words words{"probe", "all", "probe"};
  const Specimen<ComputeProbe> compute(lammps, &words);
  return compute.stays_in_bounds() && compute->fits();
}

bool neighbor_fits(LAMMPS* lammps) {
  const Specimen<Neighbor> neighbor(lammps);
  Words skin{"1.25", "bin"}, exclusion{"exclude", "group", "all", "all"};
  neighbor->set(skin.count(), skin.data());
  neighbor->modify_params(exclusion.count(), exclusion.data());
  return neighbor->ago == -1 && neighbor->includegroup == 0 && neighbor->skin == 1.25 && neighbor->nex_type == 0 &&
         neighbor->nex_group == 1 && neighbor->nex_mol == 0;
}

// The C interface gives the true addresses of some members, and between them lie the others that are used.
bool members_are_in_place(LAMMPS* lammps) {
  const auto is_at = [&](const char* name, const void* address) {
    return lammps_extract_global(lammps, name) == address;
  };
  // Older releases don't know these names.
  const auto may_be_at = [&](const char* name, const void* address) {
    return is_at(name, address) || is_at(name, nullptr);
  };
  const Atom& atom = *lammps->atom;
  const Domain& domain = *lammps->domain;
  return is_at("natoms", &atom.natoms) && is_at("nlocal", &atom.nlocal) && is_at("nghost", &atom.nghost) &&
         is_at("nbonds", &atom.nbonds) && is_at("ntypes", &atom.ntypes) && is_at("q_flag", &atom.q_flag) &&
         may_be_at("map_style", &atom.map_style) && may_be_at("sortfreq", &atom.sortfreq) &&
         is_at("periodicity", domain.periodicity) && is_at("triclinic", &domain.triclinic) &&
         is_at("boxlo", domain.boxlo) && is_at("xy", &domain.xy) && is_at("ntimestep", &lammps->update->ntimestep) &&
         is_at("units", lammps->update->unit_style) && may_be_at("special_lj", lammps->force->special_lj) &&
         may_be_at("special_coul", lammps->force->special_coul) &&
         lammps_extract_setting(lammps, "world_size") == lammps->comm->nprocs &&
         lammps_extract_setting(lammps, "world_rank") == lammps->comm->me &&
         lammps_extract_setting(lammps, "newton_pair") == lammps->force->newton_pair;
}

// Picks the overload for pair styles, to which later releases add a parameter.
template <class... Size>
bool is_named(const Comm& comm, void (Comm::*method)(Pair*, Size...), const char* part) {
  const char* name = locate(vtable_of(&comm)[slot_of(method)]).dli_sname;
  return name && std::strstr(name, part);
}

bool comm_fits(const Comm& comm) {
  return is_named(comm, &Comm::forward_comm, "forward_commEPNS_4PairE") &&
         is_named(comm, &Comm::reverse_comm, "reverse_commEPNS_4PairE");
}

}  // namespace
}  // namespace freshet_lammps

// For the loader: why this library can't serve that LAMMPS, or null if it can.
extern "C" __attribute__((visibility("default"))) const char* freshet_misfit(void* handle) {
  using namespace freshet_lammps;
  auto* lammps = static_cast<LAMMPS*>(handle);
  if (lammps_extract_setting(lammps, "tagint") != sizeof(tagint) ||
      lammps_extract_setting(lammps, "bigint") != sizeof(bigint)) {
    return "has integers of other sizes, which `--sizes` selects";
  }
  if (!pair_fits(lammps)) return "is for another update: the class Pair differs";
  if (!members_are_in_place(lammps)) return "is for another update: the class Atom, Domain, Force or Update differs";
  if (!comm_fits(*lammps->comm)) return "is for another update: the class Comm differs";
  if (!neighbor_fits(lammps)) return "is for another update: the class Neighbor differs";
  if (!compute_fits(lammps)) return "is for another update: the class Compute differs";
  return nullptr;
}
