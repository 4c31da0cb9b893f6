#pragma once

#include "backends/backend.hpp"
#include "backends/gpu/runtime/device_convolutions.hpp"
#include "backends/gpu/runtime/device_coulomb.hpp"
#include "backends/gpu/runtime/device_dispersion.hpp"
#include "backends/gpu/runtime/device_edge_values.hpp"
#include "backends/gpu/runtime/device_halo.hpp"
#include "backends/gpu/runtime/device_list.hpp"
#include "backends/gpu/runtime/device_motion.hpp"
#include "backends/gpu/runtime/device_networks.hpp"
#include "backends/gpu/runtime/device_structures.hpp"
#include "backends/gpu/runtime/device_weights.hpp"
#include "backends/gpu/runtime/launcher.hpp"
#include "plan/memory_plan.hpp"
#include "plan/weights.hpp"

namespace freshet::cuda {

// Everything that lives on the device, with Backend's and Resident's calls. It is used and destroyed only while its
// context is current.
template <class T>
class Runner {
 public:
  Runner(const Program& program, const Variant& variant, const DeviceInfo& device, const std::string& binary,
         const Compiler& compiler, int host_threads);
  ~Runner() { stream_.drain(); }

  void set_atoms(const Composition& composition, const Interrupt& interrupt);
  void build_list(const Geometry& geometry);
  void borrow_list(const Runner& owner);
  void evaluate(const Geometry& geometry, const Request& request, Output& output);
  bool tables_are_due() const { return weights_.tables_are_due(); }
  void read_output(const NamedOutput& output, double* rows);
  void release();
  size_t memory() const;

  void load(const Motion& motion, std::vector<Runner*> committee);
  void relist(const std::vector<Grid>& grids);
  void step(const Motion& motion, Offset until, int steps, const Interrupt& interrupt);
  void store(const Motion& motion) { arrays_.motion.store(stream_, motion); }

 private:
  // It keeps values in the edges' frames for the backward sweep, if all then takes at most a share of the memory.
  struct KeepingSchedule {
    Schedule schedule;
    double share;
  };
  struct Arrays {
    DeviceList<T> list;
    DeviceEdgeValues<T> edge_values;
    DeviceHalo<T> halo;
    DeviceStructures<T> structures;
    DeviceMotion motion;
    DeviceDispersion<T> dispersion;
    DeviceArray<T> whole, tile;
    DeviceArray<double> exact, geometry, seeds, results;
    PinnedArray<double> staged_geometry, staged_results;
    DeviceArray<int> species, slots, originals, structure_of;
    DeviceArray<Run> runs;
  };

  size_t available_memory() const;
  void prepare_weights(const Composition& composition, const Interrupt& interrupt);
  typename DeviceConvolutions<T>::Load convolution_load() const;
  void list_neighbours();
  void arrange_sites(const double* positions, const std::vector<Grid>& grids);
  EdgeTile<T> edge_tile(const Schedule& schedule, size_t most_bytes) const;
  void set_tile(bool has_room);
  void choose_tile();
  bool is_one_tile() const { return size_t(composition_->owned) <= tile_rows_; }
  Footprint footprint(const Schedule& schedule, const EdgeTile<T>& tile) const;
  MemoryPlan::Choice choose_schedule(size_t edge_tile_bytes, EdgeTile<T>& tile) const;
  MemoryPlan::Choice choose_keeping(EdgeTile<T>& tile) const;
  void allocate();
  size_t exact_size(const Schedule& schedule) const;
  int virial_copies() const;
  Sums sums(double* results) const;
  size_t result_size(bool with_virials) const;
  size_t per_atom_bytes() const;
  void forget_replay();
  void stage(const Geometry& geometry);
  void upload_geometry();
  // The geometry is the cells and then the positions.
  Cell* cells() const { return reinterpret_cast<Cell*>(arrays_.geometry.data()); }
  double* positions() const { return reinterpret_cast<double*>(cells() + composition_->structures); }
  ResidentMotion resident_motion() const {
    return arrays_.motion.arguments(arrays_.list.grids(), cells(), positions());
  }
  Arenas<T> arenas() const;
  Rows<T> whole_rows(int buffer) const { return arenas().rows(schedule_->buffers[buffer], 0); }
  template <class Enqueue>
  void run(Replay& replay, bool repeatable, int times, Enqueue enqueue);
  void enqueue_move(const Sums& sums, const double* variances);
  void step_with_committee(const Interrupt& interrupt);
  void enqueue_forces(const Request& request);
  void enqueue_pass(const Pass& pass, const Request& request);
  void enqueue_tiles(const Pass& pass, size_t first_run, size_t end_run, const Request& request);
  void enqueue_tile(const Pass& pass, size_t first_run, size_t run_count, const double* seeds);
  void enqueue_step(const Step& step, const Operands<T>& operands, size_t first_run, size_t run_count);
  void sum_over_structures(int buffer, const Request& request);
  void exchange(const std::vector<int>& buffers, freshet_direction direction, const Request& request);
  void start_exchange(int buffer, freshet_direction direction, const Request& request);
  void deliver(Output& output) const;

  const Program& program_;
  Variant variant_;
  DeviceInfo device_;
  bool deterministic_;
  int host_threads_;
  MemoryPlan plan_;
  std::vector<KeepingSchedule> keeping_;  // the fastest first
  Module module_;
  Stream stream_;
  Launcher launcher_;
  DeviceCoulomb coulomb_;
  std::optional<Launcher> folded_launcher_;
  int launchers_fold_ = 0;
  DeviceConvolutions<T> convolutions_;
  DeviceNetworks<T> networks_;
  std::optional<DispersionTables<T>> dispersion_;
  MotionKernels motion_kernels_;
  std::vector<Runner*> committee_;  // the other models of a Motion
  DeviceWeightMemory weight_memory_;
  Weights<T> weights_;
  const Composition* composition_ = nullptr;
  size_t rows_ = 0, geometry_size_ = 0, tile_rows_ = 0, tile_runs_ = 0;
  const Schedule* schedule_ = nullptr;
  std::vector<Run> runs_;
  size_t boundary_runs_ = 0;  // see Composition::boundary
  Arrays arrays_;
  Replay call_replay_, step_replay_;
  bool has_room_ = false, repeated_ = false, with_virials_ = false, sites_are_due_ = false;
};

}  // namespace freshet::cuda
