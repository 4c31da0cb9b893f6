// A model's Coulomb sums on the host. No result depends on the number of threads.
#pragma once

#include <array>
#include <map>

#include "long_range/host_mesh.hpp"
#include "long_range/method_choice.hpp"
#include "model/model.hpp"

namespace freshet {

class HostCoulomb {
 public:
  // With `exact`, it never uses a mesh.
  HostCoulomb(const Model& model, bool float64, bool exact, ThreadPool& pool);

  void set_atoms(const Composition& composition);
  // Comes first in each force call. `gather` and `interrupt` must last to its end.
  void prepare(const Geometry& geometry, const AllGather& gather, const Interrupt& interrupt);
  // Replaces the rows of a Coulomb operator's output, which hold its input, by its result. Backward, it does the same
  // to the adjoint's, and adds to the forces and the total virials. A row has `padded` entries for each component.
  template <class T>
  void apply(int value, bool backward, Rows<T> rows, int padded, Output& output);

  void release();
  size_t memory() const;

 private:
  struct Arrays {
    CoulombPlan plan;
    std::vector<double> moments[2], slab_dipoles[2], padded_kernels;
    std::vector<FieldTerm> fields[2];
    std::vector<Complex> spectra;
  };
  using Virial = std::array<double, 6>;

  template <int Degree, class T>
  void apply(const CoulombWork& work, Rows<T> rows, int padded, Output& output);
  template <int Degree>
  void find_fields(const CoulombWork& work, Output& output);

  const Model& model_;
  CoulombCosts costs_;
  ThreadPool& pool_;
  const AllGather* gather_ = nullptr;
  const Interrupt* interrupt_ = nullptr;
  Sites sites_;
  std::vector<ReciprocalCell> lattices_;
  std::map<int, Arrays> arrays_;  // by value
  std::vector<Virial> virials_;   // of the own sites
  HostMesh mesh_;
};

}  // namespace freshet
