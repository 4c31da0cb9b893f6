#include "engine/d3.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backends/cpu/instruction_sets.hpp"
#include "engine/far_pairs.hpp"
#include "model/dispersion_pairs.hpp"
#include "support/host_memory.hpp"
#include "support/thread_pool.hpp"

namespace freshet {
namespace {

template <class T>
class VectorD3 : public D3 {
 public:
  VectorD3(const Dispersion& tables, const cpu::Kernels<T>& kernels, int threads)
      : tables_(tables),
        kernels_(kernels),
        lanes_(kernels.panel / 2),
        elements_(tables.bonds.shape[0]),
        pool_(threads),
        workers_(threads),
        element_pairs_(element_pairs<T>(tables)) {}

  void add(const Geometry& geometry, const Composition& composition, const Interrupt& interrupt,
           Output& output) override {
    cells_.resize(composition.structures);
    for (int s = 0; s < composition.structures; ++s) cells_[s] = geometry.cell(s);
    start(composition, geometry.grids().data(), cells_.data(), geometry.positions());
    for (const PairPass pass : {PairPass::coordination, PairPass::energy, PairPass::chain}) sum_bins(pass, interrupt);
    for (size_t atom = 0; atom < sites_.size(); ++atom) {
      const PairSums& sums = sites_[atom].sums;
      output.energies[atom] += sums.energy;
      add_scaled(&output.forces[3 * atom], 1, sums.force);
      for (int v = 0; v < 6; ++v) {
        output.total_virials[6 * size_t(composition.structure_of[atom]) + v] += sums.virial[v];
        if (!output.virials.empty()) output.virials[6 * atom + v] += sums.virial[v];
      }
    }
  }

  void set_atoms(const Composition& composition, const Grid& grid, const double*) override {
    composition_ = &composition;
    grid_ = grid;
  }

  void move(const Cell& cell, const double* positions) override { start(*composition_, &grid_, &cell, positions); }

  void run(PairPass pass, double* values) override {
    for (size_t atom = 0; atom < sites_.size(); ++atom) {
      Site& site = sites_[atom];
      if (pass == PairPass::energy)
        site.shares = weigh_references(values[atom], tables_.references.slice(site.element));
      if (pass == PairPass::chain) site.by_coordination = values[atom];
    }
    sum_bins(pass, {});
    for (int atom = 0; atom < composition_->owned; ++atom) {
      if (pass == PairPass::coordination) values[atom] = sites_[atom].sums.coordination;
      if (pass == PairPass::energy) values[atom] = sites_[atom].sums.by_coordination;
    }
  }

  void take_sums(Output& output) override {
    for (std::vector<double>* array : {&output.energies, &output.forces, &output.virials}) array->clear();
    for (int atom = 0; atom < composition_->owned; ++atom) {
      const PairSums sums = std::exchange(sites_[atom].sums, {});
      output.energies.push_back(sums.energy);
      output.forces.insert(output.forces.end(), sums.force, sums.force + 3);
      output.virials.insert(output.virials.end(), sums.virial, sums.virial + 6);
    }
  }

  size_t memory() const override { return sites_.capacity() * sizeof(Site); }

 private:
  // Each pass reads of other atoms only what an earlier one wrote.
  struct Site {
    int element;
    ReferenceShares<double> shares;
    double by_coordination;
    PairSums sums;
  };
  // The neighbours of one element, as PairWork lays them out.
  struct Group {
    int count, values, blocks;
    T* block;  // the one that is being filled, and in the end the first
    int lane;
  };
  struct Worker {
    std::vector<FarPairs::Point> own, near;
    std::vector<Group> groups;
    AlignedVector<T> blocks;
  };

  void start(const Composition& composition, const Grid* grids, const Cell* cells, const double* positions) {
    sites_.resize(composition.rows);
    for (int atom = 0; atom < composition.rows; ++atom)
      sites_[atom] = {composition.elements[composition.species[atom]], {}, 0, {}};
    pairs_.sort_atoms(composition, grids, cells, positions);
  }

  void sum_bins(PairPass pass, const Interrupt& interrupt) {
    pool_.run(pairs_.bins(), interrupt, [&](int bin, int worker) { sum_bin(pass, bin, workers_[worker]); });
  }

  void sum_bin(PairPass pass, int bin, Worker& worker) {
    PairWork<T> work{};
    work.pass = pass;
    const double range = reads_shares(pass) ? tables_.cutoff : tables_.coordination_cutoff;
    work.range = T(range);
    work.zero_damping = tables_.zero_damping;
    pairs_.gather(bin, range, worker.own, worker.near);
    group_by_element(pass, worker);
    for (const FarPairs::Point& point : worker.own) {
      Site& site = sites_[point.atom];
      std::copy_n(point.position, 3, work.centre);
      work.by_coordination = T(site.by_coordination);
      for (int element = 0; element < elements_; ++element) {
        const Group& group = worker.groups[element];
        if (group.count == 0) continue;
        const size_t pair = size_t(site.element) * elements_ + element;
        ReferenceShares<double> c6{};
        if (reads_shares(pass))
          c6 = c6_with_references(site.shares, &tables_.c6.values[pair * kReferences * kReferences]);
        work.neighbours = group.block;
        work.blocks = group.blocks;
        work.values = group.values;
        work.pair = element_pairs_[pair];
        work.c6 = &c6;
        kernels_.sum_pairs(work, site.sums);
      }
      if (pass == PairPass::coordination) {
        site.shares = weigh_references(site.sums.coordination, tables_.references.slice(site.element));
      }
      if (pass == PairPass::energy) site.by_coordination = site.sums.by_coordination;
    }
  }

  void group_by_element(PairPass pass, Worker& worker) const {
    worker.groups.assign(elements_, {});
    for (const FarPairs::Point& point : worker.near) ++worker.groups[sites_[point.atom].element].count;
    const auto size_of = [&](const Group& group) { return size_t(group.blocks) * (3 + group.values) * lanes_; };
    size_t size = 0;
    for (int element = 0; element < elements_; ++element) {
      Group& group = worker.groups[element];
      group.values = reads_shares(pass) ? tables_.reference_count(element) : pass == PairPass::chain;
      group.blocks = group.count / lanes_ + (group.count > 0);
      size += size_of(group);
    }
    grow(worker.blocks, size);
    T* place = worker.blocks.data();
    for (Group& group : worker.groups) place = (group.block = place) + size_of(group);

    for (const FarPairs::Point& point : worker.near) {
      const Site& site = sites_[point.atom];
      Group& group = worker.groups[site.element];
      const double* values = reads_shares(pass) ? site.shares.value : &site.by_coordination;
      T* entry = group.block + group.lane;
      for (int a = 0; a < 3; ++a) entry[a * lanes_] = T(point.position[a]);
      for (int b = 0; b < group.values; ++b) entry[(3 + b) * lanes_] = T(values[b]);
      if (++group.lane < lanes_) continue;
      group.lane = 0;
      group.block += (3 + group.values) * lanes_;
    }
    constexpr T kOutOfRange = 1e4;
    for (Group& group : worker.groups) {
      if (group.count == 0) continue;
      for (int row = 0; row < 3 + group.values; ++row, group.block += lanes_) {
        std::fill(group.block + group.lane, group.block + lanes_, kOutOfRange);
      }
      group.block -= size_of(group);
    }
  }

  const Dispersion& tables_;
  const cpu::Kernels<T>& kernels_;
  int lanes_, elements_;
  ThreadPool pool_;
  std::vector<Worker> workers_;
  std::vector<ElementPair<T>> element_pairs_;
  FarPairs pairs_;
  std::vector<Cell> cells_;
  const Composition* composition_ = nullptr;  // a domain's
  Grid grid_{};
  std::vector<Site> sites_;
};

}  // namespace

std::unique_ptr<D3> make_d3(const Dispersion& tables, const freshet_options& options) {
  const cpu::InstructionSet& set = cpu::choose_instruction_set();
  if (options.float64 || options.backend == FRESHET_REFERENCE) {
    return std::make_unique<VectorD3<double>>(tables, set.float64, thread_count(options));
  }
  return std::make_unique<VectorD3<float>>(tables, set.float32, thread_count(options));
}

}  // namespace freshet
