// Coulomb sums. The source defines kDegree and kWideMesh first. See math/coulomb_sites.hpp.
#pragma once

#include "backends/gpu/kernels/blocks/warp.hpp"
#include "math/coulomb_mesh.hpp"
#include "math/coulomb_pairs.hpp"

namespace freshet::cuda {

constexpr int kTerms = cartesian_terms(kDegree), kDerivatives = cartesian_terms(kDegree + 1);
constexpr int kOrder = spline_order(sizeof(Real) == 8);

// In the deterministic variant, terms are rounded to multiples of one power of two, which add up exactly in any order.
FRESHET_INLINE double rounded(double value, double rounder) {
  return kDeterministic ? (value + rounder) - rounder : value;
}
constexpr double kVirialRounder = 0x1.8p22, kMeshRounder = 0x1.8p10;

FRESHET_INLINE void add_virial(const Sums& sums, int structure, int worker, const double* virial) {
  double* total = sums.total_virials + 6 * (Offset(structure) * sums.virial_copies + worker % sums.virial_copies);
  for (int v = 0; v < 6; ++v) atomicAdd(total + v, virial[v]);
}

FRESHET_INLINE Complex respond(const CoulombWork& work, const Wave& wave, int structure, int channel, Complex factor,
                               double* virial) {
  double own[6] = {};
  const Complex amplitude = wave.respond(work, structure, channel, factor, own);
  for (int v = 0; v < 6; ++v) virial[v] += rounded(own[v], kVirialRounder);
  return amplitude;
}

// `positions` is null if the sites have theirs already.
extern "C" __global__ void coulomb_load(const CoulombWork work, const Rows<Real> rows, int padded, const Cell* cells,
                                        const Cell* given_cells, const double* positions) {
  const int index = blockIdx.x * kBlockThreads + threadIdx.x;
  if (index < work.structure_count) {
    work.lattices[index] =
        ReciprocalCell::of(work.structures[index], ReciprocalCell::cell_of(cells[index], given_cells[index]));
  }
  if (index >= work.own) return;
  for (int a = 0; positions && a < 3; ++a) {
    work.positions[3 * Offset(index) + a] = positions[3 * Offset(work.atoms[index]) + a];
  }
  load_site<kDegree>(work, index, rows, padded);
}

extern "C" __global__ void coulomb_store(const CoulombWork work, const Rows<Real> rows, int padded, const Sums sums) {
  const int site = blockIdx.x * kBlockThreads + threadIdx.x;
  if (site >= work.own) return;
  double force[3] = {}, virial[6] = {};
  store_site<kDegree>(work, site, rows, padded, force, virial);
  if (!work.backward) return;
  for (int a = 0; a < 3; ++a) {
    double* total = sums.forces + 3 * Offset(work.atoms[site]) + a;
    if constexpr (kDeterministic) {
      add_exactly(total, sums.fine_parts, force[a]);
    } else {
      *total += force[a];
    }
  }
  for (double& entry : virial) entry = rounded(entry, kVirialRounder);
  // Periodic charges have all of their virial in the waves.
  const CoulombStructure& structure = work.structures[work.structure_of[site]];
  if (kDegree == 0 && structure.is_periodic() && structure.slab_axis < 0) return;
  add_virial(sums, work.structure_of[site], site, virial);
}

// A block has one structure and one channel.
extern "C" __global__ void coulomb_slab_dipoles(const CoulombWork work) {
  const CoulombStructure& structure = work.structures[blockIdx.x];
  if (structure.slab_axis < 0) return;
  double normal[3], dipole = 0;
  work.lattices[blockIdx.x].normal(structure.slab_axis, normal);
  for (int i = threadIdx.x; i < structure.count; i += kBlockThreads) {
    dipole += dipole_along<kDegree>(work, normal, structure.first + i, blockIdx.y);
  }
  dipole = block_sum(dipole);
  if (threadIdx.x == 0) work.slab_dipole(work.backward, blockIdx.x, blockIdx.y) = dipole;
}

// A warp has one site and kPairChannels channels.
extern "C" __global__ void __launch_bounds__(kBlockThreads) coulomb_pairs(const CoulombWork work) {
  const int site = warp_in_grid(), channel = blockIdx.y * kPairChannels;
  if (site >= work.own || work.structures[work.structure_of[site]].method != CoulombMethod::pairs) return;
  PairFields<kDegree> fields;
  fields.add(work, site, channel, lane(), kWarp);
  FRESHET_UNROLL
  for (int i = 0; i < kPairChannels * kTerms; ++i) {
    if (channel + i / kTerms >= work.sum.channels) break;
    const FieldTerm& part = fields.of[i / kTerms][i % kTerms];
    const FieldTerm sum{warp_sum(part.value),
                        {warp_sum(part.gradient[0]), warp_sum(part.gradient[1]), warp_sum(part.gradient[2])}};
    if (lane() == 0) work.fields_of<kDegree>(work.backward, site, channel)[i] = sum;
  }
}

// blockIdx.y is the channel.
extern "C" __global__ void __launch_bounds__(kBlockThreads) coulomb_remove_own(const CoulombWork work) {
  const int site = blockIdx.x * kBlockThreads + threadIdx.x;
  if (site >= work.own || work.structures[work.structure_of[site]].method != CoulombMethod::padded_mesh) return;
  PairFields<kDegree>::remove_own(work, site, blockIdx.y);
}

FRESHET_INLINE Complex phase_of(const Wave& wave, const double* position) {
  Complex phase;
  sincospi(dot(wave.vector, position) * (1 / kPi), &phase.imaginary, &phase.real);
  return phase;
}

// Blocks with one blockIdx.x share a structure's waves, and a warp has one wave at a time. `amplitudes` is laid out as
// the spectra are.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    coulomb_sum_sources(const CoulombWork work, Complex* amplitudes, const Sums sums) {
  const int index = blockIdx.x, warp = blockIdx.y * kBlockWarps + warp_in_block();
  const CoulombStructure& structure = work.structures[index];
  if (structure.method != CoulombMethod::waves) return;
  double virial[6] = {};
  for (int place = warp; place < structure.waves(); place += gridDim.y * kBlockWarps) {
    const Wave wave = Wave::at(work.lattices[index], structure.bounds, place);
    for (int channel = 0; wave.counts(work.sum) && channel < work.sum.channels; ++channel) {
      Complex factor{};
      for (int site = structure.first + lane(); site < structure.first + structure.count; site += kWarp) {
        factor += wave.source<kDegree>(work.moments_of<kDegree>(work.backward, site, channel),
                                       phase_of(wave, work.position_of(site)));
      }
      factor = {warp_sum(factor.real), warp_sum(factor.imaginary)};
      if (lane() != 0) continue;
      amplitudes[work.spectrum(structure, channel) - work.spectra + place] =
          respond(work, wave, index, channel, factor, virial) * wave.multiplicity();
    }
  }
  if (work.backward && lane() == 0 && virial[0] != 0) add_virial(sums, index, warp, virial);
}

// A warp has one site and one channel.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    coulomb_sum_waves(const CoulombWork work, const Complex* amplitudes) {
  const int site = warp_in_grid();
  if (site >= work.own) return;
  const CoulombStructure structure = work.structures[work.structure_of[site]];
  if (structure.method != CoulombMethod::waves) return;
  const ReciprocalCell lattice = work.lattices[work.structure_of[site]];
  amplitudes += work.spectrum(structure, blockIdx.y) - work.spectra;
  double derivatives[kDerivatives] = {};
  for (int place = lane(); place < structure.waves(); place += kWarp) {
    const Wave wave = Wave::at(lattice, structure.bounds, place);
    if (!wave.counts(work.sum)) continue;
    wave.add_derivatives<kDegree + 1>(amplitudes[place] * phase_of(wave, work.position_of(work.first_own + site)),
                                      derivatives);
  }
  FRESHET_UNROLL
  for (int term = 0; term < kDerivatives; ++term) derivatives[term] = warp_sum(derivatives[term]);
  if (lane() == 0) set_fields<kDegree>(derivatives, work.fields_of<kDegree>(work.backward, site, blockIdx.y));
}

// The mesh's kernels run for one structure. blockIdx.y is the channel, and each has a mesh of its own.

template <bool Wide>
struct MeshType {
  using Type = Real;
};
template <>
struct MeshType<true> {
  using Type = double;
};
using MeshReal = MeshType<kDeterministic || kWideMesh>::Type;

// Calls visit(offset of a point, the three splines' weights there for a term) on this lane's share of a source's.
template <int Derivatives, class Visit>
FRESHET_INLINE void for_each_point(const CoulombWork& work, int index, const double* position, Visit visit) {
  __shared__ MeshSpline<kOrder, Derivatives, MeshReal> of_warps[kBlockWarps][3];
  auto& splines = of_warps[warp_in_block()];
  const CoulombStructure& structure = work.structures[index];
  __syncwarp();  // the last source's splines may be in use
  if (lane() < 3) {
    splines[lane()].set(work.lattices[index].fraction(position, lane()), structure.mesh[lane()]);
  }
  __syncwarp();
  const int lines = structure.mesh[1], length = structure.mesh[2], k = lane() % kOrder;
  const Offset start = blockIdx.y * structure.mesh_points() + splines[2].points[k];
  FRESHET_GPU_UNROLL_4
  for (int line = lane() / kOrder; line < kOrder * kOrder; line += kWarp / kOrder) {
    const int i = line / kOrder, j = line % kOrder;
    visit(start + (Offset(splines[0].points[i]) * lines + splines[1].points[j]) * length, [&](CartesianTerm term) {
      return splines[0].weights[term.powers[0]][i] * splines[1].weights[term.powers[1]][j] *
             splines[2].weights[term.powers[2]][k];
    });
  }
}

template <int Degree>
FRESHET_INLINE void spread(const CoulombWork& work, int index, const MeshSource<Degree>& source, MeshReal* mesh) {
  MeshReal moments[cartesian_terms(Degree)];
  moments_on_mesh<Degree>(work.lattices[index], work.structures[index].mesh, source.moments, moments);
  for_each_point<Degree>(work, index, source.position, [&](Offset point, const auto& weight) {
    MeshReal value = 0;
    for_each_term<Degree>([&](CartesianTerm term) { value += moments[term.index()] * weight(term); });
    atomicAdd(mesh + point, kDeterministic ? MeshReal(rounded(value, kMeshRounder)) : value);
  });
}

// A warp has one site.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    coulomb_spread(const CoulombWork work, int index, MeshReal* mesh) {
  const CoulombStructure& structure = work.structures[index];
  if (warp_in_grid() >= structure.count) return;
  for_each_source<kDegree>(work, structure, structure.first + warp_in_grid(), blockIdx.y,
                           [&](const auto& source) { spread(work, index, source, mesh); });
}

// A warp's line of a mesh's transform.
struct TransformLine {
  struct alignas(2 * sizeof(MeshReal)) Entry {
    MeshReal real, imaginary;
  };
  Entry* entries;
  int first, second;  // its waves' indices
  int kept = 0;       // how many of them are in the box

  // Clears the other waves.
  FRESHET_INLINE TransformLine(const CoulombStructure& structure, MeshReal* transform) {
    const int line = warp_in_grid(), length = structure.mesh[2] / 2 + 1;
    if (line >= structure.mesh[0] * structure.mesh[1]) return;
    entries = reinterpret_cast<Entry*>(transform) + blockIdx.y * structure.mesh_waves() + Offset(line) * length;
    const auto centred = [](int point, int size) { return 2 * point < size ? point : point - size; };
    first = centred(line / structure.mesh[1], structure.mesh[0]);
    second = centred(line % structure.mesh[1], structure.mesh[1]);
    if (max(first, -first) <= structure.bounds[0] && max(second, -second) <= structure.bounds[1]) {
      kept = structure.bounds[2] + 1;
    }
    for (int third = kept + lane(); third < length; third += kWarp) entries[third] = {};
  }
};

// Turns the transform of the charges into that of the potential.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    coulomb_respond(const CoulombWork work, int index, MeshReal* transform, const Sums sums) {
  const CoulombStructure structure = work.structures[index];
  const TransformLine line(structure, transform);
  if (line.kept == 0) return;
  const double of_line =
      deconvolution<kOrder>(line.first, structure.mesh[0]) * deconvolution<kOrder>(line.second, structure.mesh[1]);
  double virial[6] = {};
  for (int third = lane(); third < line.kept; third += kWarp) {
    Complex amplitude{};
    if (const Wave wave = Wave::of(work.lattices[index], line.first, line.second, third); wave.counts(work.sum)) {
      const double factor = of_line * deconvolution<kOrder>(third, structure.mesh[2]);
      const TransformLine::Entry entry = line.entries[third];
      amplitude =
          respond(work, wave, index, blockIdx.y, Complex{entry.real, entry.imaginary} * factor, virial) * factor;
    }
    line.entries[third] = {MeshReal(amplitude.real), MeshReal(amplitude.imaginary)};
  }
  if (!work.backward) return;
  for (double& entry : virial) entry = warp_sum(entry);
  if (lane() == 0) add_virial(sums, index, warp_in_grid(), virial);
}

// The same for an open structure, whose virial comes from its forces.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    coulomb_respond_padded(const CoulombWork work, int index, MeshReal* transform) {
  const CoulombStructure structure = work.structures[index];
  const TransformLine line(structure, transform);
  const PaddedKernel kernel(structure, work.padded_kernels + structure.first_table);
  for (int third = lane(); third < line.kept; third += kWarp) {
    double factor = 0;
    for (int gaussian = 0; gaussian < structure.gaussians; ++gaussian) {
      factor += kernel.of_line(gaussian, max(line.first, -line.first), max(line.second, -line.second)) *
                kernel.along_line(gaussian)[third];
    }
    const TransformLine::Entry entry = line.entries[third];
    line.entries[third] = {MeshReal(entry.real * factor), MeshReal(entry.imaginary * factor)};
  }
}

template <int Degree>
FRESHET_INLINE void interpolate(const CoulombWork& work, int index, const MeshSource<Degree>& source,
                                const MeshReal* mesh, FieldTerm* fields) {
  MeshReal derivatives[cartesian_terms(Degree + 1)] = {};
  for_each_point<Degree + 1>(work, index, source.position, [&](Offset point, const auto& weight) {
    const MeshReal value = mesh[point];
    for_each_term<Degree + 1>([&](CartesianTerm term) { derivatives[term.index()] += value * weight(term); });
  });
  FRESHET_UNROLL
  for (int term = 0; term < cartesian_terms(Degree + 1); ++term) derivatives[term] = warp_sum(derivatives[term]);
  if (lane() != 0) return;
  fields_from_mesh<Degree>(work.lattices[index], work.structures[index].mesh, derivatives, fields + source.term);
}

// A warp has one own site.
extern "C" __global__ void __launch_bounds__(kBlockThreads)
    coulomb_interpolate(const CoulombWork work, int index, const MeshReal* mesh) {
  const CoulombStructure& structure = work.structures[index];
  if (warp_in_grid() >= min(structure.count, work.own)) return;
  const int site = structure.first + warp_in_grid();
  FieldTerm* fields = work.fields_of<kDegree>(work.backward, site, blockIdx.y);
  for_each_source<kDegree>(work, structure, work.first_own + site, blockIdx.y,
                           [&](const auto& source) { interpolate(work, index, source, mesh, fields); });
}

}  // namespace freshet::cuda
