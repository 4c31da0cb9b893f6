#pragma once

#include "backends/gpu/runtime/device.hpp"
#include "backends/gpu/runtime/site_order.hpp"
#include "model/dispersion_pairs.hpp"

namespace freshet::cuda {

// D3's parameters on the GPU, for all of a model's elements.
template <class T>
struct DispersionTables {
  const Dispersion& host;
  DeviceArray<ElementPair<T>> pairs;
  DeviceArray<T> c6;
  DeviceArray<double> references;

  DispersionTables(const Dispersion& tables, const Stream& stream) : host(tables) {
    stream.assign(pairs, element_pairs<T>(tables));
    stream.assign(c6, std::vector<T>(tables.c6.values.begin(), tables.c6.values.end()));
    stream.assign(references, tables.references.values);
  }
};

// D3's arrays on the GPU, for the atoms at hand.
template <class T>
class DeviceDispersion {
 public:
  // Takes nearly all the memory that will be needed, so that the model's plan can allow for it.
  void set_atoms(size_t atoms) {
    for (DeviceArray<int>* array : {&atoms_, &clustered_, &element_of_site_}) array->grow(atoms);
    positions_.grow(3 * atoms);
    values_.grow((2 * kShares + 1) * atoms);
    sites_ = atoms;
  }

  // Is due with each neighbour list. Returns whether that outdates a recording of add().
  bool arrange(const Stream& stream, const SiteOrder& order) {
    bool outdated = std::exchange(cluster_count_, order.clusters.size()) != order.clusters.size();
    outdated |= clusters_.grow(cluster_count_);
    region_count_ = order.element_of_region.size();
    patches_.grow(order.patches);
    regions_.grow(region_count_);
    stream.assign(atoms_, order.atoms);
    stream.assign(clustered_, order.clustered);
    stream.assign(element_of_site_, order.element_of_site);
    stream.assign(element_of_region_, order.element_of_region);
    stream.assign(clusters_, order.clusters);
    stream.assign(elements_, order.elements);
    return outdated;
  }

  // The pointers are the device's. It never waits.
  void add(const Module& module, const Stream& stream, const DispersionTables<T>& tables, const Cell* cells,
           const double* positions, const Sums& sums) const {
    // While a list holds, no atom is further than its skin from where it was wrapped into the cell.
    const DispersionWork<T> all = work(tables, cells, kSkin, sums, nullptr);
    place(module, stream, all, positions);
    for (const PairPass pass : {PairPass::coordination, PairPass::energy, PairPass::chain}) {
      run(module, stream, tables, all, pass);
    }
  }

  // The parts of add().
  DispersionWork<T> work(const DispersionTables<T>& tables, const Cell* cells, double overhang, const Sums& sums,
                         double* atom_values) const {
    const FarSearch search{
        Offset(sites_), atoms_.data(), clustered_.data(), clusters_.data(), elements_.data(), element_of_region_.data(),
        cells,          overhang,      positions_.data(), patches_.data(),  regions_.data()};
    T* values = values_.data();
    return {search,
            element_of_site_.data(),
            int(tables.host.bonds.shape[0]),
            tables.pairs.data(),
            tables.c6.data(),
            tables.references.data(),
            values,
            values + kShares * sites_,
            values + 2 * kShares * sites_,
            sums,
            atom_values};
  }
  void place(const Module& module, const Stream& stream, const DispersionWork<T>& work, const double* positions) const {
    stream.launch(module["bound_regions"], {region_count_}, kBlockThreads, work.search, positions);
  }
  void run(const Module& module, const Stream& stream, const DispersionTables<T>& tables, const DispersionWork<T>& work,
           PairPass pass) const {
    constexpr const char* kKernels[] = {"d3_coordination", "d3_energy", "d3_chain", "d3_moment"};
    const double range = reads_shares(pass) ? tables.host.cutoff : tables.host.coordination_cutoff;
    stream.launch(module[kKernels[int(pass)]], {cluster_count_}, kBlockThreads, work, range);
  }

  size_t memory() const {
    return atoms_.bytes() + clustered_.bytes() + element_of_site_.bytes() + element_of_region_.bytes() +
           clusters_.bytes() + elements_.bytes() + positions_.bytes() + patches_.bytes() + regions_.bytes() +
           values_.bytes();
  }

 private:
  size_t sites_ = 0, cluster_count_ = 0, region_count_ = 0;
  DeviceArray<int> atoms_, clustered_, element_of_site_, element_of_region_;
  DeviceArray<Cluster> clusters_;
  DeviceArray<ElementSites> elements_;
  DeviceArray<double> positions_;
  DeviceArray<Bounds> patches_, regions_;
  DeviceArray<T> values_;
};

}  // namespace freshet::cuda
