// A model's Coulomb sums on a GPU. long_range/host_sums.hpp is the counterpart.
#pragma once

#include "backends/gpu/codegen/compiler.hpp"
#include "backends/gpu/codegen/emitter.hpp"
#include "backends/gpu/runtime/device_fft.hpp"
#include "long_range/method_choice.hpp"

namespace freshet::cuda {

class DeviceCoulomb {
 public:
  DeviceCoulomb(const Model& model, const Variant& variant, const Compiler& compiler, const Stream& stream);

  void set_atoms(const Composition& composition);
  // One of these comes before each force call, or each list that the device builds by itself. Both return whether
  // they outdate a recording of apply().
  bool prepare(const Geometry& geometry, const AllGather& gather);
  bool prepare(const std::vector<Grid>& grids, const double* device_positions);

  // What the list's kernels read, and where forces and virials go.
  struct Call {
    const Cell* cells;
    const double* positions;
    Sums sums;
    const AllGather& gather;
  };
  // As HostCoulomb's. With no other domain, it never waits.
  template <class T>
  void apply(int value, bool backward, Rows<T> rows, const Call& call);

  void release();
  size_t memory() const;

 private:
  struct OperatorArrays {
    CoulombPlan plan;
    DeviceArray<CoulombStructure> structures;
    DeviceArray<double> moments[2], slab_dipoles[2], padded_kernels;
    DeviceArray<FieldTerm> fields[2];
    DeviceArray<Complex> spectra;
  };
  struct Arrays {
    std::map<int, OperatorArrays> of_operators;  // by value
    DeviceArray<int> atoms, structure_of;
    DeviceArray<double> positions;
    DeviceArray<Cell> given_cells;
    DeviceArray<ReciprocalCell> lattices;
    DeviceArray<Complex> amplitudes;
    DeviceArray<char> mesh, transform;
    std::vector<Cell> uploaded_cells;
    bool are_planned = false;
  };

  CoulombPlan choose(const Coulomb& sum);
  bool plan();
  void allocate();
  void gather_moments(const CoulombWork& work, const AllGather& gather);
  void find_fields(const Module& module, const CoulombWork& work, const CoulombPlan& plan, const Sums& sums);

  const Model& model_;
  const Stream& stream_;
  CoulombCosts costs_;
  size_t mesh_entry_;
  std::map<int, Module> modules_;  // by degree
  DeviceArray<double> boys_table_;
  DeviceFft fft_;
  Sites sites_;
  Arrays arrays_;
  std::vector<double> own_moments_, own_positions_;
};

}  // namespace freshet::cuda
