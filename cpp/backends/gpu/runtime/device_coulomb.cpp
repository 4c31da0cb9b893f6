#include "backends/gpu/runtime/device_coulomb.hpp"

#include <algorithm>
#include <tuple>

#include "backends/gpu/codegen/coulomb_source.hpp"
#include "math/coulomb_pairs.hpp"

namespace freshet::cuda {
namespace {

// A mesh takes a dozen launches for each structure, while one launch sums the waves of all.
constexpr double kMeshCost = 1.5e6;
// Without cuFFT, up to this many terms are still summed directly, which takes about a tenth of a second.
constexpr double kMostDirectTerms = 2e9;
constexpr size_t kBlocksToFill = 2048;

bool uses(const CoulombPlan& plan, CoulombMethod method) {
  return std::any_of(plan.structures.begin(), plan.structures.end(),
                     [&](const CoulombStructure& structure) { return structure.method == method; });
}

bool uses_meshes(const CoulombPlan& plan) {
  return uses(plan, CoulombMethod::mesh) || uses(plan, CoulombMethod::padded_mesh);
}

bool is_same(const CoulombStructure& a, const CoulombStructure& b) {
  return std::tie(a.first, a.count, a.method, a.slab_axis) == std::tie(b.first, b.count, b.method, b.slab_axis) &&
         std::equal(a.bounds, a.bounds + 3, b.bounds) && (!a.has_mesh() || std::equal(a.mesh, a.mesh + 3, b.mesh));
}

DeviceFft::Shape shape_of(const CoulombStructure& structure, const Coulomb& sum) {
  return {structure.mesh[0], structure.mesh[1], structure.mesh[2], sum.channels};
}

}  // namespace

DeviceCoulomb::DeviceCoulomb(const Model& model, const Variant& variant, const Compiler& compiler, const Stream& stream)
    : model_(model),
      stream_(stream),
      // No list outlasts a larger strain, or a longer move.
      costs_{variant.float64, kMeshCost, 0.5, 0.1, 0.5, 0.1, 1 + kSkin / (model.cutoff + kSkin), kSkin},
      mesh_entry_(variant.float64 || variant.deterministic || needs_wide_mesh(model) ? sizeof(double) : sizeof(float)),
      fft_(compiler.nvrtc_paths(), mesh_entry_ == sizeof(double)) {
  if (!model.has_coulomb_sums()) return;
  const std::vector<std::string> binaries = compiler.compile(coulomb_sources(model, variant));
  auto binary = binaries.begin();
  for (const auto& [value, sum] : model.coulomb_sums) modules_.try_emplace(sum.degree, *binary++);
  stream.assign(boys_table_, boys_table());
}

void DeviceCoulomb::set_atoms(const Composition& composition) {
  if (!model_.has_coulomb_sums()) return;
  sites_.set_atoms(composition);
  stream_.assign(arrays_.atoms, sites_.atoms);
  stream_.assign(arrays_.structure_of, sites_.structure_of);
  arrays_.are_planned = false;
}

bool DeviceCoulomb::prepare(const Geometry& geometry, const AllGather& gather) {
  if (!model_.has_coulomb_sums()) return false;
  sites_.place(geometry, gather, true);
  for (const auto& [value, sum] : model_.coulomb_sums) sites_.check(sum);
  const bool outdated = plan();
  const std::vector<Cell>& cells = sites_.given_cells;
  if (outdated || std::memcmp(cells.data(), arrays_.uploaded_cells.data(), cells.size() * sizeof(Cell)) != 0) {
    stream_.assign(arrays_.given_cells, arrays_.uploaded_cells = cells);
  }
  if (gather) stream_.upload(arrays_.positions.data(), sites_.positions.data(), sites_.positions.size());
  return outdated;
}

bool DeviceCoulomb::prepare(const std::vector<Grid>& grids, const double* device_positions) {
  if (!model_.has_coulomb_sums()) return false;
  if (sites_.has_large_open()) {
    own_positions_.resize(3 * sites_.atoms.size());
    stream_.download(own_positions_.data(), device_positions, own_positions_.size());
    stream_.wait();
  }
  sites_.place(grids, own_positions_.data());
  return plan();
}

CoulombPlan DeviceCoulomb::choose(const Coulomb& sum) {
  CoulombPlan plan;
  plan.choose(sum, sites_, costs_);
  if (!uses_meshes(plan) || fft_.is_installed()) return plan;
  costs_.mesh = kMostDirectTerms;
  plan.choose(sum, sites_, costs_);
  if (!uses_meshes(plan)) return plan;
  fail(FRESHET_BAD_DEVICE, "The model's electrostatics need CUDA's library cuFFT for a structure this large. Run ",
       "`pip install nvidia-cufft-cu12`, which is the [cufft] extra, or use the device 'cpu'.");
}

bool DeviceCoulomb::plan() {
  for (const auto& [value, sum] : model_.coulomb_sums) {
    CoulombPlan chosen = choose(sum), &held = arrays_.of_operators[value].plan;
    if (!std::equal(held.structures.begin(), held.structures.end(), chosen.structures.begin(), chosen.structures.end(),
                    is_same)) {
      arrays_.are_planned = false;
      held = std::move(chosen);
    }
  }
  if (arrays_.are_planned) return false;
  allocate();
  return arrays_.are_planned = true;
}

void DeviceCoulomb::allocate() {
  stream_.wait();
  arrays_.positions.grow(3 * size_t(sites_.count()));
  arrays_.lattices.grow(sites_.structures());
  std::vector<DeviceFft::Shape> shapes;
  for (const auto& [value, sum] : model_.coulomb_sums) {
    OperatorArrays& arrays = arrays_.of_operators[value];
    const size_t terms = size_t(sum.channels) * cartesian_terms(sum.degree);
    for (const int sweep : {0, 1}) {
      arrays.moments[sweep].grow(sites_.count() * terms);
      arrays.fields[sweep].grow(sites_.atoms.size() * terms);
      arrays.slab_dipoles[sweep].grow(size_t(sites_.structures()) * sum.channels);
    }
    arrays.spectra.grow(arrays.plan.waves * sum.channels);
    if (uses(arrays.plan, CoulombMethod::waves)) arrays_.amplitudes.grow(arrays.plan.waves * sum.channels);
    for (const CoulombStructure& structure : arrays.plan.structures) {
      if (!structure.has_mesh()) continue;
      shapes.push_back(shape_of(structure, sum));
      arrays_.mesh.grow(structure.mesh_points() * sum.channels * mesh_entry_);
      arrays_.transform.grow(2 * structure.mesh_waves() * sum.channels * mesh_entry_);
    }
    stream_.assign(arrays.padded_kernels, arrays.plan.make_padded_kernels(sum, costs_.float64));
    stream_.assign(arrays.structures, arrays.plan.structures);
  }
  fft_.plan(shapes);
}

template <class T>
void DeviceCoulomb::apply(int value, bool backward, Rows<T> rows, const Call& call) {
  const OperatorArrays& arrays = arrays_.of_operators.at(value);
  const CoulombWork work{model_.coulomb_sums.at(value),
                         backward,
                         sites_.structures(),
                         sites_.first_own,
                         int(sites_.atoms.size()),
                         arrays_.atoms.data(),
                         arrays_.structure_of.data(),
                         arrays.structures.data(),
                         arrays_.lattices.data(),
                         arrays_.positions.data(),
                         {arrays.moments[0].data(), arrays.moments[1].data()},
                         {arrays.fields[0].data(), arrays.fields[1].data()},
                         {arrays.slab_dipoles[0].data(), arrays.slab_dipoles[1].data()},
                         arrays.spectra.data(),
                         boys_table_.data(),
                         arrays.padded_kernels.data()};
  const Module& module = modules_.at(work.sum.degree);
  const int padded = int(blocks_for(work.sum.channels, kWarp)) * kWarp;
  stream_.launch(module["coulomb_load"], {blocks_for(std::max(work.own, work.structure_count), kBlockThreads)},
                 kBlockThreads, work, rows, padded, call.cells, arrays_.given_cells.data(),
                 call.gather || backward ? nullptr : call.positions);
  if (call.gather) gather_moments(work, call.gather);
  find_fields(module, work, arrays.plan, call.sums);
  stream_.launch(module["coulomb_store"], {blocks_for(work.own, kBlockThreads)}, kBlockThreads, work, rows, padded,
                 call.sums);
}

void DeviceCoulomb::gather_moments(const CoulombWork& work, const AllGather& gather) {
  const size_t terms = size_t(work.sum.channels) * cartesian_terms(work.sum.degree);
  own_moments_.resize(work.own * terms);
  stream_.download(own_moments_.data(), work.moments[work.backward] + work.first_own * terms, own_moments_.size());
  stream_.wait();
  const Gathered all = gather(own_moments_.data(), own_moments_.size());
  stream_.upload(work.moments[work.backward], all.values, all.count);
}

void DeviceCoulomb::find_fields(const Module& module, const CoulombWork& work, const CoulombPlan& plan,
                                const Sums& sums) {
  const size_t structures = work.structure_count, channels = work.sum.channels;
  const auto launch = [&](const char* name, Extent blocks, auto... arguments) {
    stream_.launch(module[name], blocks, kBlockThreads, work, arguments...);
  };
  const auto by_warp = [&](size_t count) { return Extent{blocks_for(count, kBlockWarps), channels}; };
  if (plan.has_slabs) launch("coulomb_slab_dipoles", {structures, channels});
  if (uses(plan, CoulombMethod::pairs))
    launch("coulomb_pairs", {by_warp(work.own).x, blocks_for(channels, kPairChannels)});
  size_t most_waves = 0;
  for (int s = 0; s < work.structure_count; ++s) {
    const CoulombStructure& structure = plan.structures[s];
    if (structure.method == CoulombMethod::waves) most_waves = std::max<size_t>(most_waves, structure.waves());
    if (!structure.has_mesh()) continue;
    char *mesh = arrays_.mesh.data(), *transform = arrays_.transform.data();
    stream_.clear(mesh, structure.mesh_points() * channels * mesh_entry_);
    launch("coulomb_spread", by_warp(structure.count), s, mesh);
    fft_.forward(stream_, shape_of(structure, work.sum), mesh, transform);
    const Extent by_line = by_warp(size_t(structure.mesh[0]) * structure.mesh[1]);
    if (structure.is_periodic()) {
      launch("coulomb_respond", by_line, s, transform, sums);
    } else {
      launch("coulomb_respond_padded", by_line, s, transform);
    }
    fft_.backward(stream_, shape_of(structure, work.sum), transform, mesh);
    launch("coulomb_interpolate", by_warp(std::min(structure.count, work.own)), s, mesh);
  }
  if (uses(plan, CoulombMethod::padded_mesh)) {
    launch("coulomb_remove_own", {blocks_for(work.own, kBlockThreads), channels});
  }
  if (most_waves == 0) return;
  // Half of a box's waves are beyond the cutoff, so a warp takes several.
  const size_t shares = std::min(blocks_for(most_waves, 4 * kBlockWarps), blocks_for(kBlocksToFill, structures));
  launch("coulomb_sum_sources", {structures, shares}, arrays_.amplitudes.data(), sums);
  launch("coulomb_sum_waves", by_warp(work.own), arrays_.amplitudes.data());
}

void DeviceCoulomb::release() {
  free_arrays(arrays_, sites_);
  fft_.release();
}

size_t DeviceCoulomb::memory() const {
  size_t bytes = arrays_.atoms.bytes() + arrays_.structure_of.bytes() + arrays_.positions.bytes() +
                 arrays_.amplitudes.bytes() + arrays_.mesh.bytes() + arrays_.transform.bytes() + fft_.memory();
  for (const auto& [value, arrays] : arrays_.of_operators) {
    bytes += 2 * (arrays.moments[0].bytes() + arrays.fields[0].bytes()) + arrays.spectra.bytes();
  }
  return bytes;
}

template void DeviceCoulomb::apply(int, bool, Rows<float>, const Call&);
template void DeviceCoulomb::apply(int, bool, Rows<double>, const Call&);

}  // namespace freshet::cuda
