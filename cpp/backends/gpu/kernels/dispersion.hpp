// D3's three passes. A block takes one cluster. Each of its threads keeps one atom's sums in registers, and takes its
// share of the sites that its warp finds. The generated source defines kZeroDamping first.
#pragma once

#include "backends/gpu/kernels/far_search.hpp"

namespace freshet::cuda {

// In float32, these are the hardware's own approximations, which are good to a few units in the last place.
struct LaneMath {
  using Scalar = Real;
  using Value = Real;

  FRESHET_INLINE static float reciprocal(float x) { return __fdividef(1, x); }
  FRESHET_INLINE static double reciprocal(double x) { return 1 / x; }
  FRESHET_INLINE static float inverse_root(float x) { return rsqrtf(x); }
  FRESHET_INLINE static double inverse_root(double x) { return rsqrt(x); }
  FRESHET_INLINE static float exponential(float x) { return __expf(x); }
  FRESHET_INLINE static double exponential(double x) { return exp(x); }
};

FRESHET_INLINE void store_shares(const DispersionWork<Real>& work, int site, double coordination) {
  const auto shares = weigh_references(coordination, work.references + work.element_of_site[site] * kShares);
  for (int b = 0; b < kShares; ++b) {
    work.shares[b * work.search.sites + site] = Real(shares.value[b]);
    work.share_slopes[b * work.search.sites + site] = Real(shares.slope[b]);
  }
}

template <PairPass Pass>
class ClusterSums {
 public:
  static constexpr int kValues = reads_shares(Pass) ? kShares : Pass == PairPass::chain;
  // An atom's sums, in this order. `kTotal` is its coordination number or twice its energy.
  static constexpr int kTotal = 0, kByCoordination = 1, kForce = 2, kVirial = 5;
  static constexpr int kSums = Pass == PairPass::coordination ? 1 : 11;

  // A position and then the values.
  template <int Values>
  using Partner = Pack<4>[(3 + Values + 3) / 4];

  struct Scratch {
    FarSearchScratch search;
    union {
      Partner<kValues> partners[kBlockWarps][kWarp];
      double sums[kBlockWarps][kSums][kWarp];
    };
  };

  FRESHET_INLINE ClusterSums(const DispersionWork<Real>& work, double range, Scratch& scratch)
      : work_(work), cluster_(work.search.clusters[blockIdx.x]), scratch_(scratch), range_(range) {
    width_bits_ = 32 - __clz(cluster_.count - 1);
    site_ = work.search.clustered[cluster_.first + min(lane() & (width() - 1), cluster_.count - 1)];
  }

  FRESHET_INLINE void run() {
    const FarSearch& sites = work_.search;
    double position[3];
    for (int a = 0; a < 3; ++a) position[a] = sites.positions[a * sites.sites + site_];
    const BlockSearch search(sites, cluster_, position, range_, scratch_.search);
    for (int a = 0; a < 3; ++a) centre_[a] = Real(position[a] - search.middle()[a]);
    if constexpr (Pass == PairPass::chain) by_coordination_ = work_.by_coordination[site_];
    for (int e = 0; e < cluster_.elements; ++e) {
      const ElementSites element = sites.elements[cluster_.first_element + e];
      meet(element.element);
      // Few elements have more reference systems than fit into two packs.
      constexpr int kUsual = kValues < 5 ? kValues : 5;
      const bool usual = kUsual == kValues || work_.references[element.element * kShares + kUsual] < 0;
      search.for_each_site(element, [&](bool found, int site, const Real* where) {
        usual ? take_partners<kUsual>(found, site, where) : take_partners<kValues>(found, site, where);
      });
    }
    finish();
  }

 private:
  // Lanes that are this far apart have the same atom.
  FRESHET_INLINE int width() const { return 1 << width_bits_; }

  FRESHET_INLINE void meet(int element) {
    const int pair = work_.element_of_site[site_] * work_.elements + element;
    pair_ = work_.pairs[pair];
    if constexpr (reads_shares(Pass)) {
      ReferenceShares<Real> own;
      for (int b = 0; b < kShares; ++b) {
        own.value[b] = work_.shares[b * work_.search.sites + site_];
        own.slope[b] = work_.share_slopes[b * work_.search.sites + site_];
      }
      c6_ = c6_with_references(own, work_.c6 + pair * kShares * kShares);
    }
  }

  template <int Values>
  FRESHET_INLINE void take_partners(bool found, int site, const Real* position) {
    constexpr int kPacks = sizeof(Partner<Values>) / sizeof(Pack<4>);
    Partner<kValues>* partners = scratch_.partners[warp_in_block()];
    const unsigned lanes = __ballot_sync(kAllLanes, found);
    Partner<Values> partner = {};
    if (found) {
      const Real* values = (reads_shares(Pass) ? work_.shares : work_.by_coordination) + site;
      FRESHET_UNROLL
      for (int i = 0; i < 3 + Values; ++i)
        partner[i / 4].of[i % 4] = i < 3 ? position[i] : values[(i - 3) * work_.search.sites];
      for (int p = 0; p < kPacks; ++p) partners[lanes_before(lanes)][p] = partner[p];
    }
    __syncwarp();
#pragma unroll 2
    for (int f = lane() >> width_bits_; f < __popc(lanes); f += kWarp >> width_bits_) {
      for (int p = 0; p < kPacks; ++p) partner[p] = partners[f][p];
      add_pair<Values>(partner);
    }
    __syncwarp();
    if constexpr (Pass == PairPass::coordination) {
      // Thousands of far atoms each add less than float32 resolves in the sum.
      coordination_ += sums_[kTotal];
      sums_[kTotal] = 0;
    }
  }

  template <int Values>
  FRESHET_INLINE void add_pair(const Partner<Values>& partner) {
    const Real to[3] = {partner[0].of[0] - centre_[0], partner[0].of[1] - centre_[1], partner[0].of[2] - centre_[2]};
    const Real square = to[0] * to[0] + to[1] * to[1] + to[2] * to[2];
    if (!(square < Real(range_ * range_) && square > 0)) return;
    Real value, slope;
    if constexpr (reads_shares(Pass)) {
      Real c6 = 0, c6_slope = 0;
      FRESHET_UNROLL
      for (int b = 0; b < Values; ++b) {
        const Real share = partner[(3 + b) / 4].of[(3 + b) % 4];
        c6 += c6_.value[b] * share;
        c6_slope += c6_.slope[b] * share;
      }
      damp<LaneMath>(pair_, kZeroDamping, square, value, slope);
      sums_[kTotal] += c6 * value;
      sums_[kByCoordination] += c6_slope * value;
      add_pull(Pass == PairPass::moment ? c6_slope * value : c6 * slope, to, sums_ + kForce, sums_ + kVirial);
    } else {
      count_bond<LaneMath>(pair_.bond, square, value, slope);
      if constexpr (Pass == PairPass::coordination) {
        sums_[kTotal] += value;
      } else {
        add_pull((by_coordination_ + partner[0].of[3]) * slope, to, sums_ + kForce, sums_ + kVirial);
      }
    }
  }

  // Sums over the threads of each atom, in a fixed order.
  FRESHET_INLINE void finish() {
    __syncthreads();
    FRESHET_UNROLL
    for (int s = 0; s < kSums; ++s) {
      double sum = Pass == PairPass::coordination ? coordination_ : sums_[s];
      for (int distance = width(); distance < kWarp; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
      scratch_.sums[warp_in_block()][s][lane()] = sum;
    }
    __syncthreads();
    if (threadIdx.x >= cluster_.count) return;
    double sums[kSums] = {};
    for (int warp = 0; warp < kBlockWarps; ++warp) {
      for (int s = 0; s < kSums; ++s) sums[s] += scratch_.sums[warp][s][lane()];
    }
    if constexpr (Pass == PairPass::coordination) {
      store_shares(work_, site_, sums[kTotal]);
      if (work_.values) work_.values[work_.search.atoms[site_]] = sums[kTotal];
    } else {
      add_results(sums);
    }
  }

  // The model's own sums are complete, and no other thread has this atom.
  FRESHET_INLINE void add_results(const double* own) const {
    const Sums& all = work_.sums;
    const Offset atom = work_.search.atoms[site_];
    if constexpr (Pass == PairPass::energy) {
      all.energies[atom] += own[kTotal] / 2;
      work_.by_coordination[site_] = Real(own[kByCoordination]);
      if (work_.values) work_.values[atom] = own[kByCoordination];
    }
    for (int a = 0; a < 3; ++a) all.forces[3 * atom + a] += own[kForce + a];
    const Offset copy = Offset(cluster_.structure) * all.virial_copies + atom % all.virial_copies;
    for (int v = 0; v < 6; ++v) {
      if (!kDeterministic) atomicAdd(all.total_virials + 6 * copy + v, own[kVirial + v] / 2);
      if (all.virials) all.virials[6 * atom + v] += own[kVirial + v] / 2;
    }
  }

  const DispersionWork<Real>& work_;
  const Cluster& cluster_;
  Scratch& scratch_;
  double range_, coordination_ = 0;
  int width_bits_, site_;
  Real centre_[3], by_coordination_, sums_[kSums] = {};
  ElementPair<Real> pair_;
  ReferenceShares<Real> c6_;
};

template <PairPass Pass>
FRESHET_INLINE void sum_cluster(const DispersionWork<Real>& work, double range) {
  __shared__ typename ClusterSums<Pass>::Scratch scratch;
  ClusterSums<Pass>(work, range, scratch).run();
}

constexpr int kDispersionBlocks = sizeof(Real) == 4 ? 5 : 3;

extern "C" __global__ void __launch_bounds__(kBlockThreads, kDispersionBlocks)
    d3_coordination(const DispersionWork<Real> work, double range) {
  sum_cluster<PairPass::coordination>(work, range);
}

extern "C" __global__ void __launch_bounds__(kBlockThreads, kDispersionBlocks)
    d3_energy(const DispersionWork<Real> work, double range) {
  sum_cluster<PairPass::energy>(work, range);
}

extern "C" __global__ void __launch_bounds__(kBlockThreads, kDispersionBlocks)
    d3_chain(const DispersionWork<Real> work, double range) {
  sum_cluster<PairPass::chain>(work, range);
}

}  // namespace freshet::cuda
