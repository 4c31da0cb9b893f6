#include "long_range/host_sums.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "long_range/precision.hpp"
#include "math/coulomb_pairs.hpp"
#include "math/coulomb_waves.hpp"

namespace freshet {
namespace {

constexpr int kSitesPerTask = 256, kReceiversPerTask = 8, kWavesPerTask = 512;

// exp(i k r) for one atom, as a product of one factor for each axis.
class Phases {
 public:
  void set(const ReciprocalCell& lattice, const int* bounds, const double* position) {
    for (int k = 0; k < 3; ++k) {
      factors_[k].resize(2 * bounds[k] + 1);
      Complex* middle = middles_[k] = &factors_[k][bounds[k]];
      const double angle = 2 * kPi * lattice.fraction(position, k);
      const Complex turn{std::cos(angle), std::sin(angle)};
      *middle = {1, 0};
      for (int n = 1; n <= bounds[k]; ++n) middle[-n] = (middle[n] = middle[n - 1] * turn).conjugate();
    }
  }

  Complex of(const Wave& wave) const {
    return middles_[0][wave.index[0]] * middles_[1][wave.index[1]] * middles_[2][wave.index[2]];
  }

 private:
  std::vector<Complex> factors_[3];
  Complex* middles_[3];
};

CoulombCosts host_costs(bool float64, bool exact) {
  return {float64, exact ? INFINITY : 2e4, float64 ? 1.5 : 1, float64 ? 0.1 : 0.15, float64 ? 0.8 : 0.5, 0.8, 1, 0};
}

template <int Degree>
__attribute__((flatten)) void sum_pairs(const CoulombWork& work, int own_site) {
  for (int channel = 0; channel < work.sum.channels; channel += kPairChannels) {
    PairFields<Degree> fields;
    fields.add(work, own_site, channel, 0, 1);
    for (int c = 0; c < std::min(kPairChannels, work.sum.channels - channel); ++c) {
      std::copy_n(fields.of[c], fields.kTerms, work.fields_of<Degree>(work.backward, own_site, channel + c));
    }
  }
}

// The direct sum over one structure's waves.
template <int Degree>
class WaveSum {
 public:
  WaveSum(const CoulombWork& work, int structure)
      : work_(work), index_(structure), structure_(work.structures[structure]), lattice_(work.lattices[structure]) {
    for (int place = 0; place < structure_.waves(); ++place) {
      const Wave wave = Wave::at(lattice_, structure_.bounds, place);
      if (wave.counts(work.sum)) waves_.push_back(wave);
    }
  }

  void run(int channel, ThreadPool& pool, const Interrupt& interrupt, double* virial) {
    amplitudes_.assign(waves_.size(), {});
    pool.run_ranges(int(waves_.size()), kWavesPerTask, interrupt,
                    [&](int begin, int end, int) { add_sources(channel, begin, end); });
    for (size_t w = 0; w < waves_.size(); ++w) {
      amplitudes_[w] = waves_[w].respond(work_, index_, channel, amplitudes_[w], virial) * waves_[w].multiplicity();
    }
    pool.run_ranges(std::min(structure_.count, work_.own), kReceiversPerTask, interrupt, [&](int begin, int end, int) {
      set_fields_of(channel, structure_.first + begin, structure_.first + end);
    });
  }

 private:
  __attribute__((flatten)) void add_sources(int channel, int begin, int end) {
    Phases phases;
    for (int site = structure_.first; site < structure_.first + structure_.count; ++site) {
      phases.set(lattice_, structure_.bounds, work_.position_of(site));
      const double* moments = work_.moments_of<Degree>(work_.backward, site, channel);
      for (int w = begin; w < end; ++w)
        amplitudes_[w] += waves_[w].template source<Degree>(moments, phases.of(waves_[w]));
    }
  }

  __attribute__((flatten)) void set_fields_of(int channel, int begin, int end) const {
    Phases phases;
    for (int own_site = begin; own_site < end; ++own_site) {
      phases.set(lattice_, structure_.bounds, work_.position_of(work_.first_own + own_site));
      double derivatives[cartesian_terms(Degree + 1)] = {};
      for (size_t w = 0; w < waves_.size(); ++w) {
        waves_[w].template add_derivatives<Degree + 1>(amplitudes_[w] * phases.of(waves_[w]), derivatives);
      }
      set_fields<Degree>(derivatives, work_.fields_of<Degree>(work_.backward, own_site, channel));
    }
  }

  const CoulombWork& work_;
  int index_;
  const CoulombStructure& structure_;
  const ReciprocalCell& lattice_;
  std::vector<Wave> waves_;
  std::vector<Complex> amplitudes_;
};

template <int Degree>
void sum_slab_dipoles(const CoulombWork& work, int index) {
  const CoulombStructure& structure = work.structures[index];
  double normal[3];
  work.lattices[index].normal(structure.slab_axis, normal);
  for (int channel = 0; channel < work.sum.channels; ++channel) {
    double& dipole = work.slab_dipole(work.backward, index, channel) = 0;
    for (int i = 0; i < structure.count; ++i)
      dipole += dipole_along<Degree>(work, normal, structure.first + i, channel);
  }
}

}  // namespace

HostCoulomb::HostCoulomb(const Model& model, bool float64, bool exact, ThreadPool& pool)
    : model_(model), costs_(host_costs(float64, exact)), pool_(pool) {}

void HostCoulomb::set_atoms(const Composition& composition) {
  if (model_.has_coulomb_sums()) sites_.set_atoms(composition);
}

void HostCoulomb::prepare(const Geometry& geometry, const AllGather& gather, const Interrupt& interrupt) {
  if (!model_.has_coulomb_sums()) return;
  gather_ = &gather;
  interrupt_ = &interrupt;
  sites_.place(geometry, gather);
  for (const auto& [value, sum] : model_.coulomb_sums) {
    sites_.check(sum);
    Arrays& arrays = arrays_[value];
    arrays.plan.choose(sum, sites_, costs_);
    arrays.padded_kernels = arrays.plan.make_padded_kernels(sum, costs_.float64);
    const size_t terms = size_t(sum.channels) * cartesian_terms(sum.degree);
    for (const int sweep : {0, 1}) {
      grow(arrays.moments[sweep], sites_.count() * terms);
      grow(arrays.fields[sweep], sites_.atoms.size() * terms);
      grow(arrays.slab_dipoles[sweep], size_t(sites_.structures()) * sum.channels);
    }
    grow(arrays.spectra, arrays.plan.waves * sum.channels);
  }
  lattices_.resize(sites_.structures());
  grow(virials_, sites_.atoms.size());
}

template <class T>
void HostCoulomb::apply(int value, bool backward, Rows<T> rows, int padded, Output& output) {
  Arrays& arrays = arrays_.at(value);
  for (int s = 0; s < sites_.structures(); ++s) {
    lattices_[s] = ReciprocalCell::of(arrays.plan.structures[s], sites_.cell(s));
  }
  const CoulombWork work{model_.coulomb_sums.at(value),
                         backward,
                         sites_.structures(),
                         sites_.first_own,
                         int(sites_.atoms.size()),
                         sites_.atoms.data(),
                         sites_.structure_of.data(),
                         arrays.plan.structures.data(),
                         lattices_.data(),
                         sites_.positions.data(),
                         {arrays.moments[0].data(), arrays.moments[1].data()},
                         {arrays.fields[0].data(), arrays.fields[1].data()},
                         {arrays.slab_dipoles[0].data(), arrays.slab_dipoles[1].data()},
                         arrays.spectra.data(),
                         boys_table().data(),
                         arrays.padded_kernels.data()};
  with_degree(work.sum.degree, [&](auto degree) { apply<degree()>(work, rows, padded, output); });
}

template <int Degree, class T>
void HostCoulomb::apply(const CoulombWork& work, Rows<T> rows, int padded, Output& output) {
  pool_.run_ranges(work.own, kSitesPerTask, *interrupt_, [&](int begin, int end, int) {
    for (int site = begin; site < end; ++site) load_site<Degree>(work, site, rows, padded);
  });
  if (*gather_) {
    const Gathered all = (*gather_)(work.moments_of<Degree>(work.backward, work.first_own, 0),
                                    size_t(work.own) * work.sum.channels * cartesian_terms(Degree));
    std::copy_n(all.values, all.count, work.moments[work.backward]);
  }
  find_fields<Degree>(work, output);
  pool_.run_ranges(work.own, kSitesPerTask, *interrupt_, [&](int begin, int end, int) {
    for (int site = begin; site < end; ++site) {
      double force[3] = {};
      virials_[site] = {};
      store_site<Degree>(work, site, rows, padded, force, virials_[site].data());
      add_scaled(&output.forces[3 * size_t(work.atoms[site])], 1, force);
    }
  });
  for (int site = 0; work.backward && site < work.own; ++site) {
    for (int v = 0; v < 6; ++v) output.total_virials[6 * size_t(work.structure_of[site]) + v] += virials_[site][v];
  }
}

template <int Degree>
void HostCoulomb::find_fields(const CoulombWork& work, Output& output) {
  for (int s = 0; s < work.structure_count; ++s) {
    double* virial = &output.total_virials[6 * size_t(s)];
    if (work.structures[s].slab_axis >= 0) sum_slab_dipoles<Degree>(work, s);
    if (work.structures[s].has_mesh())
      mesh_.run(work, s, costs_.float64, needs_wide_mesh(model_), pool_, *interrupt_, virial);
    if (work.structures[s].method != CoulombMethod::waves) continue;
    WaveSum<Degree> waves(work, s);
    for (int channel = 0; channel < work.sum.channels; ++channel) waves.run(channel, pool_, *interrupt_, virial);
  }
  if (std::all_of(work.structures, work.structures + work.structure_count, std::mem_fn(&CoulombStructure::is_periodic)))
    return;
  pool_.run_ranges(work.own, kReceiversPerTask, *interrupt_, [&](int begin, int end, int) {
    for (int site = begin; site < end; ++site) {
      const CoulombMethod method = work.structures[work.structure_of[site]].method;
      if (method == CoulombMethod::pairs) sum_pairs<Degree>(work, site);
      for (int channel = 0; method == CoulombMethod::padded_mesh && channel < work.sum.channels; ++channel) {
        PairFields<Degree>::remove_own(work, site, channel);
      }
    }
  });
}

void HostCoulomb::release() { free_arrays(sites_, arrays_, virials_, mesh_); }

size_t HostCoulomb::memory() const {
  size_t bytes = mesh_.memory() + bytes_of(virials_) + bytes_of(sites_.positions);
  for (const auto& [value, arrays] : arrays_) {
    bytes += 2 * (bytes_of(arrays.moments[0]) + bytes_of(arrays.fields[0])) + bytes_of(arrays.spectra);
  }
  return bytes;
}

template void HostCoulomb::apply(int, bool, Rows<float>, int, Output&);
template void HostCoulomb::apply(int, bool, Rows<double>, int, Output&);

}  // namespace freshet
