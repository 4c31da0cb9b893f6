#include "long_range/host_mesh.hpp"

#define POCKETFFT_NO_MULTITHREADING  // the core has threads of its own
#include <pocketfft_hdronly.h>

#include <array>

#include "long_range/sites.hpp"
#include "math/coulomb_mesh.hpp"

namespace freshet {
namespace {

constexpr int kReceiversPerTask = 32;

// A plane has one first index. Lines that hold only padding, or none of the box's waves, are not stored or transformed.
template <class T, int kOrder>
class Mesh {
 public:
  using Entry = std::complex<T>;

  Mesh(const CoulombWork& work, int structure, AlignedVector<char>& storage)
      : work_(work),
        index_(structure),
        structure_(work.structures[structure]),
        lattice_(work.lattices[structure]),
        sizes_(structure_.mesh),
        line_(sizes_[2] / 2 + 1),
        kept_(structure_.bounds[2] + 1),
        used_{sizes_[0], sizes_[1]} {
    for (int k = 0; k < 2 && !structure_.is_periodic(); ++k) leave_out_padding(k);
    const Offset waves = Offset(used_[0]) * (2 * structure_.bounds[1] + 1) * kept_;
    grow(storage, waves * sizeof(Entry) + Offset(used_[0]) * used_[1] * sizes_[2] * sizeof(T));
    waves_ = reinterpret_cast<Entry*>(storage.data());
    points_ = reinterpret_cast<T*>(waves_ + waves);
    for (int k = 0; k < 3; ++k) {
      for (int n = 0; n <= structure_.bounds[k]; ++n) factors_[k].push_back(deconvolution<kOrder>(n, sizes_[k]));
    }
  }

  template <int Degree>
  void run(int channel, ThreadPool& pool, const Interrupt& interrupt, double* virial) {
    // Each thread fills planes of its own, and every point gets its atoms in their order.
    pool.run_ranges(used_[0], (used_[0] - 1) / pool.size() + 1, interrupt, [&](int begin, int end, int) {
      std::fill(points_at(begin, 0), points_at(end, 0), T(0));
      for (int site = structure_.first; site < structure_.first + structure_.count; ++site) {
        for_each_source<Degree>(work_, structure_, site, channel, [&](auto source) { spread(source, begin, end); });
      }
    });
    pool.run(used_[0], interrupt, [&](int plane, int) { transform_plane(plane); });
    const int bound = structure_.bounds[1];
    std::vector<std::array<double, 6>> virials(2 * bound + 1);
    pool.run(2 * bound + 1, interrupt, [&](int n, int) { respond(channel, n - bound, virials[n].data()); });
    for (const auto& part : virials) std::transform(part.begin(), part.end(), virial, virial, std::plus());
    pool.run(used_[0], interrupt, [&](int plane, int) { restore_plane(plane); });
    pool.run_ranges(std::min(structure_.count, work_.own), kReceiversPerTask, interrupt, [&](int begin, int end, int) {
      for (int own_site = structure_.first + begin; own_site < structure_.first + end; ++own_site) {
        FieldTerm* fields = work_.fields_of<Degree>(work_.backward, own_site, channel);
        for_each_source<Degree>(work_, structure_, work_.first_own + own_site, channel,
                                [&](auto source) { interpolate(source, fields); });
      }
    });
  }

 private:
  // Shifts the atoms by whole points to the mesh's start, so that all padding follows them.
  void leave_out_padding(int k) {
    const auto [lowest, highest] = coordinate_range(work_.position_of(structure_.first), structure_.count, k);
    const double margin = kOrder / 2 + 1 + (work_.sum.point_charges ? work_.sum.step / structure_.spacing : 0);
    const double start = std::floor(lowest / structure_.spacing - margin);
    shifts_[k] = start / sizes_[k];
    used_[k] = int(std::min<double>(sizes_[k], std::ceil(highest / structure_.spacing + margin) - start));
  }

  double fraction(const double* position, int k) const { return lattice_.fraction(position, k) - shifts_[k]; }
  T* points_at(int plane, int line) const { return points_ + (Offset(plane) * used_[1] + line) * sizes_[2]; }
  Entry* waves_at(int plane, int second) const {
    return waves_ + (Offset(plane) * (2 * structure_.bounds[1] + 1) + structure_.bounds[1] + second) * kept_;
  }

  // Over the planes from `begin` to `end`.
  template <int Degree>
  __attribute__((flatten)) void spread(const MeshSource<Degree>& source, int begin, int end) const {
    MeshSpline<kOrder, Degree, T> splines[3];
    const auto& [x, y, z] = splines;
    double beyond;
    const int first = x.first_point(fraction(source.position, 0), sizes_[0], beyond);
    if ((first >= end || first + kOrder <= begin) && first + kOrder <= begin + sizes_[0]) return;
    for (int k = 0; k < 3; ++k) splines[k].set(fraction(source.position, k), sizes_[k]);
    T moments[cartesian_terms(Degree)];
    moments_on_mesh<Degree>(lattice_, sizes_, source.moments, moments);
    for (int i = 0; i < kOrder; ++i) {
      if (x.points[i] < begin || x.points[i] >= end) continue;
      // Its lines are sums of these, one for each derivative along the second axis.
      T shapes[Degree + 1][kOrder] = {};
      for_each_term<Degree>([&](CartesianTerm term) {
        const T factor = moments[term.index()] * splines[0].weights[term.powers[0]][i];
        for (int k = 0; k < kOrder; ++k) shapes[term.powers[1]][k] += factor * splines[2].weights[term.powers[2]][k];
      });
      for (int j = 0; j < kOrder; ++j) {
        T values[kOrder] = {}, *line = points_at(x.points[i], y.points[j]);
        for (int d = 0; d <= Degree; ++d) {
          for (int k = 0; k < kOrder; ++k) values[k] += y.weights[d][j] * shapes[d][k];
        }
        if (z.points[0] < z.points[kOrder - 1]) {
          line += z.points[0];
          for (int k = 0; k < kOrder; ++k) line[k] += values[k];
        } else {
          for (int k = 0; k < kOrder; ++k) line[z.points[k]] += values[k];
        }
      }
    }
  }

  template <int Degree>
  __attribute__((flatten)) void interpolate(const MeshSource<Degree>& source, FieldTerm* fields) const {
    MeshSpline<kOrder, Degree + 1, T> splines[3];
    const auto& [x, y, z] = splines;
    for (int k = 0; k < 3; ++k) splines[k].set(fraction(source.position, k), sizes_[k]);
    // Summed over the first two axes, for each derivative along them.
    T lines[Degree + 2][Degree + 2][kOrder] = {};
    for (int i = 0; i < kOrder; ++i) {
      T sums[Degree + 2][kOrder] = {};
      for (int j = 0; j < kOrder; ++j) {
        T values[kOrder];
        const T* line = points_at(x.points[i], y.points[j]);
        if (z.points[0] < z.points[kOrder - 1]) {
          std::copy_n(line + z.points[0], kOrder, values);
        } else {
          for (int k = 0; k < kOrder; ++k) values[k] = line[z.points[k]];
        }
        for (int b = 0; b <= Degree + 1; ++b) {
          for (int k = 0; k < kOrder; ++k) sums[b][k] += y.weights[b][j] * values[k];
        }
      }
      for (int a = 0; a <= Degree + 1; ++a) {
        for (int b = 0; a + b <= Degree + 1; ++b) {
          for (int k = 0; k < kOrder; ++k) lines[a][b][k] += x.weights[a][i] * sums[b][k];
        }
      }
    }
    T derivatives[cartesian_terms(Degree + 1)] = {};
    for_each_term<Degree + 1>([&](CartesianTerm term) {
      const T* line = lines[term.powers[0]][term.powers[1]];
      for (int k = 0; k < kOrder; ++k) derivatives[term.index()] += splines[2].weights[term.powers[2]][k] * line[k];
    });
    fields_from_mesh<Degree>(lattice_, sizes_, derivatives, fields + source.term);
  }

  // Along an axis whose entries are `stride` apart, for each of the box's last indices.
  void transform_columns(Entry* start, int size, Offset stride, bool forward) const {
    const pocketfft::stride_t strides{ptrdiff_t(stride * sizeof(Entry)), sizeof(Entry)};
    pocketfft::c2c({size_t(size), size_t(kept_)}, strides, strides, {0}, forward, start, start, T(1));
  }

  pocketfft::shape_t plane_shape() const { return {size_t(used_[1]), size_t(sizes_[2])}; }
  pocketfft::stride_t point_strides() const { return {ptrdiff_t(sizes_[2] * sizeof(T)), sizeof(T)}; }
  pocketfft::stride_t wave_strides() const { return {ptrdiff_t(line_ * sizeof(Entry)), sizeof(Entry)}; }
  static size_t wrapped(int index, int size) { return index < 0 ? index + size : index; }

  void transform_plane(int plane) const {
    std::vector<Entry> entries(size_t(sizes_[1]) * line_);
    pocketfft::r2c(plane_shape(), point_strides(), wave_strides(), 1, true, points_at(plane, 0), entries.data(), T(1));
    transform_columns(entries.data(), sizes_[1], line_, true);
    for (int second = -structure_.bounds[1]; second <= structure_.bounds[1]; ++second) {
      std::copy_n(&entries[wrapped(second, sizes_[1]) * line_], kept_, waves_at(plane, second));
    }
  }

  void restore_plane(int plane) const {
    std::vector<Entry> entries(size_t(sizes_[1]) * line_);
    for (int second = -structure_.bounds[1]; second <= structure_.bounds[1]; ++second) {
      std::copy_n(waves_at(plane, second), kept_, &entries[wrapped(second, sizes_[1]) * line_]);
    }
    transform_columns(entries.data(), sizes_[1], line_, false);
    pocketfft::c2r(plane_shape(), wave_strides(), point_strides(), 1, false, entries.data(), points_at(plane, 0), T(1));
  }

  // For the waves with this second index, it also does the transforms along the first axis.
  void respond(int channel, int second, double* virial) const {
    std::vector<Entry> entries(size_t(sizes_[0]) * kept_);
    for (size_t plane = 0; plane < size_t(used_[0]); ++plane) {
      std::copy_n(waves_at(int(plane), second), kept_, &entries[plane * kept_]);
    }
    transform_columns(entries.data(), sizes_[0], kept_, true);
    const size_t bound = structure_.bounds[0];
    std::fill(entries.begin() + (bound + 1) * kept_, entries.end() - bound * kept_, Entry());
    if (structure_.is_periodic()) {
      apply_periodic_kernel(channel, second, entries.data(), virial);
    } else {
      apply_padded_kernel(second, entries.data());
    }
    transform_columns(entries.data(), sizes_[0], kept_, false);
    for (size_t plane = 0; plane < size_t(used_[0]); ++plane) {
      std::copy_n(&entries[plane * kept_], kept_, waves_at(int(plane), second));
    }
  }

  void apply_periodic_kernel(int channel, int second, Entry* entries, double* virial) const {
    for (int first = -structure_.bounds[0]; first <= structure_.bounds[0]; ++first) {
      for (int third = 0; third < kept_; ++third) {
        Entry& entry = entries[wrapped(first, sizes_[0]) * kept_ + third];
        Complex amplitude{};
        if (const Wave wave = Wave::of(lattice_, first, second, third); wave.counts(work_.sum)) {
          const double factor = factors_[0][std::abs(first)] * factors_[1][std::abs(second)] * factors_[2][third];
          amplitude =
              wave.respond(work_, index_, channel, Complex{entry.real(), entry.imag()} * factor, virial) * factor;
        }
        entry = {T(amplitude.real), T(amplitude.imaginary)};
      }
    }
  }

  void apply_padded_kernel(int second, Entry* entries) const {
    const PaddedKernel kernel(structure_, work_.padded_kernels + structure_.first_table);
    std::vector<double> sums;
    for (int first = 0; first <= structure_.bounds[0]; ++first) {
      sums.assign(kept_, 0);
      for (int gaussian = 0; gaussian < structure_.gaussians; ++gaussian) {
        const double factor = kernel.of_line(gaussian, first, std::abs(second)), *along = kernel.along_line(gaussian);
        for (int third = 0; third < kept_; ++third) sums[third] += factor * along[third];
      }
      for (const int sign : {1, -1}) {
        if (first == 0 && sign < 0) break;
        Entry* line = entries + wrapped(sign * first, sizes_[0]) * kept_;
        for (int third = 0; third < kept_; ++third) line[third] *= T(sums[third]);
      }
    }
  }

  const CoulombWork& work_;
  int index_;
  const CoulombStructure& structure_;
  const ReciprocalCell& lattice_;
  const int* sizes_;
  int line_, kept_;  // a transformed line's entries, and those in the box
  int used_[2];      // the planes, and the lines of each, that hold charge
  double shifts_[3] = {};
  Entry* waves_;
  T* points_;
  std::vector<double> factors_[3];
};

}  // namespace

void HostMesh::run(const CoulombWork& work, int structure, bool float64, bool wide, ThreadPool& pool,
                   const Interrupt& interrupt, double* virial) {
  const auto run_on = [&](auto mesh) {
    for (int channel = 0; channel < work.sum.channels; ++channel) {
      with_degree(work.sum.degree, [&](auto degree) { mesh.template run<degree()>(channel, pool, interrupt, virial); });
    }
  };
  if (float64) return run_on(Mesh<double, spline_order(true)>(work, structure, storage_));
  if (wide) return run_on(Mesh<double, spline_order(false)>(work, structure, storage_));
  run_on(Mesh<float, spline_order(false)>(work, structure, storage_));
}

}  // namespace freshet
