// The streaming convolution. For one receiver, each group of paths sweeps the edges and keeps only its moments.
#pragma once

#include <sched.h>

#include "backends/cpu/prepared_edges.hpp"
#include "math/exact.hpp"
#include "math/moments.hpp"

namespace freshet::cpu::FRESHET_ISA {

// Where things start in a thread's scratch. The edges' factors come first.
template <class T>
struct EdgeScratch {
  int capacity;
  size_t edge_adjoints;

  explicit EdgeScratch(int edges)
      : capacity(EdgeFactors<T>::capacity_for(edges)), edge_adjoints(size_t(capacity) * EdgeFactors<T>::kKinds) {}
};

template <class T>
struct ConvolutionScratch : EdgeScratch<T> {
  size_t feature_adjoints, moments, size;

  ConvolutionScratch(const Convolution& kernel, int edges) : EdgeScratch<T>(edges) {
    size_t most_moments = 0;
    for (const Convolution::Group& group : kernel.groups) {
      const size_t count = group.paths[0].needed.size() * group.columns();
      if (count > most_moments) most_moments = count;
    }
    feature_adjoints = this->edge_adjoints + size_t(edges) * kMaxHarmonics * kLanes<T>;
    moments = feature_adjoints + size_t(edges) * kernel.input_width;
    size = moments + most_moments;
  }
};

template <class T>
size_t scratch_size(const Convolution& kernel, int most_edges) {
  return ConvolutionScratch<T>(kernel, most_edges).size;
}

// One group's sweep over one receiver's edges.
template <class T>
struct Sweep {
  const Convolution::Group& group;
  const T* table;
  const PreparedEdge<T>* edges;
  int count;
  EdgeFactors<T> factors;
  Vector<T>* moments;        // [path][vector of channels][moment], or their adjoints
  Vector<T>* edge_adjoints;  // [edge][harmonic], yet to be summed over lanes; the length stands in for Y_0
  int adjoints_per_edge;
  bool reads_first;  // no earlier group has brought these features into the cache
};

// For Width neighbouring vectors of one path's channels, whose moments stay in registers.
template <class Kind, int Width, class T>
void sum_moments(const Sweep<T>& sweep, Offset column, Offset channel) {
  const Offset width = sweep.group.channels / kLanes<T>, stride = sweep.group.columns() / kLanes<T>;
  const EdgeFactors<T> factors = sweep.factors;
  Vector<T> moments[Width][Kind::kSize] = {};
  for (int e = 0; e < sweep.count; ++e) {
    T value[kSplineOrder], harmonic[Kind::kHarmonics];
    factors.read(factors.values(), e, value);
    factors.read(factors.harmonics(Kind::kHarmonics / 2), e, harmonic);
    const Vector<T>* table = vectors(sweep.table) + sweep.edges[e].row * stride + column;
    const Vector<T>* features = vectors(sweep.edges[e].feature + sweep.group.input_offset) + channel;
    FRESHET_UNROLL
    for (int v = 0; v < Width; ++v) {
      Vector<T> rows[kSplineOrder], feature[Kind::kFeatures];
      FRESHET_UNROLL
      for (int k = 0; k < kSplineOrder; ++k) rows[k] = table[k * stride + v];
      FRESHET_UNROLL
      for (int a = 0; a < Kind::kFeatures; ++a) feature[a] = features[a * width + v];
      Kind::add(moments[v], blend(value, rows), feature, harmonic);
    }
  }
  FRESHET_UNROLL
  for (int v = 0; v < Width; ++v) {
    FRESHET_UNROLL
    for (int m = 0; m < Kind::kSize; ++m) sweep.moments[(column + v) * Kind::kSize + m] = moments[v][m];
  }
}

template <class Kind, int Width = 4, class T>
void sweep_forward(const Sweep<T>& sweep) {
  const int width = sweep.group.channels / kLanes<T>;
  if constexpr (Width > 1) {
    // The spline's factors and a few harmonics need registers too.
    if (Width * Kind::needed_count() > kRegisters - 10 || width % Width != 0)
      return sweep_forward<Kind, Width / 2>(sweep);
  }
  for (int channel = 0; channel < width; channel += Width) {
    for (int column = channel; column < sweep.group.columns() / kLanes<T>; column += width) {
      sum_moments<Kind, Width>(sweep, column, channel);
    }
  }
}

template <class Kind, class T>
void sweep_backward(const Sweep<T>& sweep) {
  const Offset width = sweep.group.channels / kLanes<T>, stride = sweep.group.columns() / kLanes<T>;
  constexpr int kDegree = Kind::kHarmonics / 2, kEdgesAhead = 2;
  for (int e = 0; e < sweep.count; ++e) {
    const PreparedEdge<T>& edge = sweep.edges[e];
    T value[kSplineOrder], slopes[kSplineOrder], harmonic[Kind::kHarmonics];
    sweep.factors.read(sweep.factors.values(), e, value);
    sweep.factors.read(sweep.factors.slopes(), e, slopes);
    sweep.factors.read(sweep.factors.harmonics(kDegree), e, harmonic);
    const Vector<T>* table = vectors(sweep.table) + edge.row * stride;
    const Vector<T>* features = vectors(edge.feature + sweep.group.input_offset);
    Vector<T>* __restrict feature_adjoints = vectors(edge.feature_adjoint + sweep.group.input_offset);
    if (sweep.reads_first && e + kEdgesAhead < sweep.count) {
      const PreparedEdge<T>& later = sweep.edges[e + kEdgesAhead];
      for (Offset i = 0; i < Kind::kFeatures * sweep.group.channels; i += 64 / sizeof(T)) {
        __builtin_prefetch(later.feature + sweep.group.input_offset + i);
        __builtin_prefetch(later.feature_adjoint + sweep.group.input_offset + i, 1);
      }
    }
    const Vector<T>* moments = sweep.moments;
    Vector<T> harmonic_adjoint[Kind::kHarmonics] = {}, length_adjoint{};
    for (const Vector<T>* end = table + stride; table < end; table += width) {
      for (Offset v = 0; v < width; ++v, moments += Kind::kSize) {
        Vector<T> rows[kSplineOrder], feature[Kind::kFeatures], feature_adjoint[Kind::kFeatures];
        FRESHET_UNROLL
        for (int k = 0; k < kSplineOrder; ++k) rows[k] = table[k * stride + v];
        const Vector<T> weight = blend(value, rows), slope = blend(slopes, rows);
        FRESHET_UNROLL
        for (int a = 0; a < Kind::kFeatures; ++a) {
          feature[a] = features[a * width + v];
          feature_adjoint[a] = feature_adjoints[a * width + v];
        }
        length_adjoint +=
            slope * Kind::pull_back(moments, weight, feature, harmonic, feature_adjoint, harmonic_adjoint);
        FRESHET_UNROLL
        for (int a = 0; a < Kind::kFeatures; ++a) feature_adjoints[a * width + v] = feature_adjoint[a];
      }
    }
    Vector<T>* adjoints = sweep.edge_adjoints + e * sweep.adjoints_per_edge;
    adjoints[0] += length_adjoint;
    FRESHET_UNROLL
    for (int b = 0; b < (kDegree > 0 ? Kind::kHarmonics : 0); ++b)
      adjoints[kDegree * kDegree + b] += harmonic_adjoint[b];
  }
}

constexpr unsigned long long diagonal_bits(int size, int word) {
  unsigned long long bits = 0;
  for (int a = 0; a < size; ++a) bits |= a * (size + 1) / 64 == word ? 1ull << a * (size + 1) % 64 : 0;
  return bits;
}

// Finds the sweep that was compiled for the group's two degrees.
template <bool Backward, int Case = 0, class T>
void dispatch(const Sweep<T>& sweep) {
  constexpr int kInput = Case / (kMaxDegree + 1), kEdge = Case % (kMaxDegree + 1), kSize = 2 * kInput + 1;
  const auto call = [&](auto kind) {
    if constexpr (Backward) {
      sweep_backward<decltype(kind)>(sweep);
    } else {
      sweep_forward<decltype(kind)>(sweep);
    }
  };
  const Convolution::Path& path = sweep.group.paths[0];
  if (sweep.group.input_degree == kInput && path.edge_degree == kEdge) {
    if constexpr (kInput == kEdge && kInput > 0) {
      if (path.diagonal) return call(Moments<kSize, kSize, diagonal_bits(kSize, 0), diagonal_bits(kSize, 1)>{});
    }
    call(Moments<kSize, 2 * kEdge + 1>{});
  } else if constexpr (Case + 1 < kMaxHarmonics) {
    dispatch<Backward, Case + 1>(sweep);
  }
}

// Applies the coupling tensors: from moments to the receiver's row, or backward from its adjoint to theirs.
template <bool Backward, class T>
void couple(const Convolution::Group& group, Vector<T>* moments, T* row) {
  const int width = group.channels / kLanes<T>, size = int(group.paths[0].needed.size());
  for (const Convolution::Path& path : group.paths) {
    Vector<T>* output = vectors(row + path.output_offset);
    if (!Backward) clear(output, path.output_components * width);
    for (const Convolution::Coupling& coupling : path.couplings) {
      const T factor = T(coupling.factor);
      Vector<T>*component = output + coupling.component * width, *moment = moments + coupling.moment;
      for (int v = 0; v < width; ++v) {
        if (Backward) {
          moment[v * size] += factor * component[v];
        } else {
          component[v] += factor * moment[v * size];
        }
      }
    }
    moments += width * size;
  }
}

// Adds one edge's share to its sender's adjoint, which other threads add to as well.
template <class T>
void hand_over(const T* __restrict share, const Operands<T>& operands, int sender, int width, std::atomic<bool>& lock) {
  while (lock.exchange(true, std::memory_order_acquire)) sched_yield();
  if (operands.exact_input_adjoint.data) {
    double* __restrict coarse = operands.exact_input_adjoint[sender];
    double* __restrict fine = coarse + operands.input_adjoints[0].stride;
    for (int i = 0; i < width; ++i) {
      const ExactParts parts(share[i]);
      coarse[i] += parts.coarse;
      fine[i] += parts.fine;
    }
  } else {
    Vector<T>* adjoint = vectors(operands.input_adjoints[0][sender]);
    for (int v = 0; v < width / kLanes<T>; ++v) adjoint[v] += vectors(share)[v];
  }
  lock.store(false, std::memory_order_release);
}

template <int L, bool Backward, class T>
void convolve_receiver(const Convolution& kernel, const Operands<T>& operands, const Scratch<T>& scratch,
                       int receiver) {
  constexpr int kCount = (L + 1) * (L + 1);
  const Offset start = operands.edges.starts[receiver];
  const int count = operands.edges.counts[receiver], width = kernel.input_width;
  PreparedEdge<T>* edges = scratch.edges;
  const ConvolutionScratch<T> places(kernel, count);
  const EdgeFactors<T> factors{scratch.reals, places.capacity};
  T* shares = scratch.reals + places.feature_adjoints;
  Vector<T>*moments = vectors(scratch.reals + places.moments), *partial = vectors(scratch.reals + places.edge_adjoints);
  const bool uses_shares = Backward && scratch.locks && !kernel.embedding;

  find_rows(operands, receiver, true, edges, factors);
  for (int e = 0; e < count; ++e) {
    PreparedEdge<T>& edge = edges[e];
    edge.feature =
        kernel.embedding ? operands.weights + operands.species[edge.sender] * width : operands.inputs[0][edge.sender];
    if (!Backward) continue;
    // An embedding has no adjoint, so all its shares go to one row that nobody reads.
    edge.feature_adjoint = kernel.embedding ? shares
                           : uses_shares    ? shares + Offset(e) * width
                                            : operands.input_adjoints[0][edge.sender];
  }
  evaluate_harmonics<L>(edges, count, factors);
  if (Backward && count > 0) {
    clear(partial, count * kCount);
    clear(shares, size_t(uses_shares ? count : 1) * width);
  }

  for (const Convolution::Group& group : kernel.groups) {
    const T* table = operands.table.coefficients + Offset(operands.table.rows) * group.first_column;
    const bool reads_first = &group == kernel.groups.data() || (&group)[-1].input_offset != group.input_offset;
    if (Backward) clear(moments, group.paths[0].needed.size() * group.columns() / kLanes<T>);
    if (Backward) couple<true>(group, moments, operands.output_adjoint[receiver]);
    dispatch<Backward>(Sweep<T>{group, table, edges, count, factors, moments, partial, kCount, reads_first});
    if (!Backward) couple<false>(group, moments, operands.output[receiver]);
  }

  if (Backward) finish_edge_adjoints<L>(edges, count, partial, operands.edges.adjoints + start);
  for (int e = 0; uses_shares && e < count; ++e) {
    hand_over(shares + Offset(e) * width, operands, edges[e].sender, width, scratch.locks[edges[e].sender]);
  }
}

template <class T, int L = 2>
void run(const Convolution& kernel, bool backward, const Operands<T>& operands, const Scratch<T>& scratch) {
  if constexpr (L < kMaxDegree) {
    if (kernel.edge_degree > L) return run<T, L + 1>(kernel, backward, operands, scratch);
  }
  for (int receiver = operands.first; receiver < operands.first + operands.count; ++receiver) {
    if (backward) {
      convolve_receiver<L, true>(kernel, operands, scratch, receiver);
    } else {
      convolve_receiver<L, false>(kernel, operands, scratch, receiver);
    }
  }
}

}  // namespace freshet::cpu::FRESHET_ISA
