#pragma once

#include <vector>

#include "exclusions.hpp"

namespace LAMMPS_NS {
class Comm;
}

namespace freshet_lammps {

// The other ranks' atoms that are within D3's cutoff of this rank's. That is several times as far as LAMMPS's ghosts
// go, so they are kept apart from those. Each comes once, straight from its owner, and the core finds its periodic
// images.
class FarHalo {
 public:
  // Collective, and due with each neighbour list. `reach` is the cutoff plus the skin. The routes ignore types, since a
  // type may change without a new list, and unknown to distant ranks.
  void find_routes(const LAMMPS_NS::LAMMPS& lammps, double reach);
  // Collective. The box, with the owned atoms and then the others. Valid until the next call.
  freshet_structure collect_atoms(const LAMMPS_NS::LAMMPS& lammps, const Exclusions& exclusions);
  // Collective: see freshet_broadcast.
  void broadcast(double* values);
  // By this rank, since it began to collect the atoms.
  size_t bytes_sent() const { return bytes_sent_; }

 private:
  struct Route {
    int rank;
    std::vector<int> atoms;
  };

  template <int Width, class Pack>
  const std::vector<double>& exchange(Pack pack);

  LAMMPS_NS::Comm* comm_ = nullptr;
  std::vector<Route> routes_;
  size_t owned_ = 0, bytes_sent_ = 0;
  std::vector<double> received_, positions_;
  std::vector<int32_t> numbers_;
};

}  // namespace freshet_lammps
