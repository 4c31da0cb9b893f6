#include "long_range/host_mesh.hpp"

#define POCKETFFT_NO_MULTITHREADING  // the core has threads of its own
#include <pocketfft_hdronly.h>

#include <array>

#include "math/coulomb_mesh.hpp"

namespace freshet {
namespace {

constexpr int kReceiversPerTask = 32;

// A plane has one first index. Lines that hold none of the box's waves are not transformed.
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
        line_(sizes_[2] / 2 + 1) {
    grow(storage, structure_.mesh_waves() * sizeof(Entry) + structure_.mesh_points() * sizeof(T));
    waves_ = reinterpret_cast<Entry*>(storage.data());
    points_ = reinterpret_cast<T*>(waves_ + structure_.mesh_waves());
    for (int k = 0; k < 3; ++k) {
      for (int n = 0; n <= structure_.bounds[k]; ++n) factors_[k].push_back(deconvolution<kOrder>(n, sizes_[k]));
    }
  }

  template <int Degree>
  void run(int channel, ThreadPool& pool, const Interrupt& interrupt, double* virial) {
    // Each thread fills planes of its own, and every point gets its atoms in their order.
    pool.run_ranges(sizes_[0], (sizes_[0] - 1) / pool.size() + 1, interrupt,
                    [&](int begin, int end, int) { spread<Degree>(channel, begin, end); });
    pool.run(sizes_[0], interrupt, [&](int plane, int) { transform_plane(plane); });
    const int bound = structure_.bounds[1];
    std::vector<std::array<double, 6>> virials(2 * bound + 1);
    pool.run(2 * bound + 1, interrupt, [&](int n, int) { respond(channel, n - bound, virials[n].data()); });
    for (const auto& part : virials) std::transform(part.begin(), part.end(), virial, virial, std::plus());
    pool.run(sizes_[0], interrupt, [&](int plane, int) { restore_plane(plane); });
    pool.run_ranges(std::min(structure_.count, work_.own), kReceiversPerTask, interrupt, [&](int begin, int end, int) {
      for (int i = begin; i < end; ++i) interpolate<Degree>(channel, structure_.first + i);
    });
  }

 private:
  T* points_at(int plane, int line) const { return points_ + (Offset(plane) * sizes_[1] + line) * sizes_[2]; }
  Entry* waves_at(int plane, int line) const { return waves_ + (Offset(plane) * sizes_[1] + line) * line_; }

  template <int Degree>
  __attribute__((flatten)) void spread(int channel, int begin, int end) const {
    std::fill(points_at(begin, 0), points_at(end, 0), T(0));
    MeshSpline<kOrder, Degree, T> splines[3];
    const auto& [x, y, z] = splines;
    for (int site = structure_.first; site < structure_.first + structure_.count; ++site) {
      double beyond;
      const int first = x.first_point(lattice_.fraction(work_.position_of(site), 0), sizes_[0], beyond);
      if ((first >= end || first + kOrder <= begin) && first + kOrder <= begin + sizes_[0]) continue;
      for (int k = 0; k < 3; ++k) splines[k].set(lattice_.fraction(work_.position_of(site), k), sizes_[k]);
      T moments[cartesian_terms(Degree)];
      moments_on_mesh<Degree>(lattice_, sizes_, work_.moments_of<Degree>(work_.backward, site, channel), moments);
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
  }

  template <int Degree>
  __attribute__((flatten)) void interpolate(int channel, int own_site) const {
    MeshSpline<kOrder, Degree + 1, T> splines[3];
    const auto& [x, y, z] = splines;
    const double* position = work_.position_of(work_.first_own + own_site);
    for (int k = 0; k < 3; ++k) splines[k].set(lattice_.fraction(position, k), sizes_[k]);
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
    fields_from_mesh<Degree>(lattice_, sizes_, derivatives, work_.fields_of<Degree>(work_.backward, own_site, channel));
  }

  // Along an axis whose entries are `stride` apart, for each of the box's last indices.
  void transform_columns(Entry* start, int size, Offset stride, bool forward) const {
    const pocketfft::stride_t strides{ptrdiff_t(stride * sizeof(Entry)), sizeof(Entry)};
    pocketfft::c2c({size_t(size), size_t(structure_.bounds[2] + 1)}, strides, strides, {0}, forward, start, start,
                   T(1));
  }

  pocketfft::shape_t plane_shape() const { return {size_t(sizes_[1]), size_t(sizes_[2])}; }
  pocketfft::stride_t point_strides() const { return {ptrdiff_t(sizes_[2] * sizeof(T)), sizeof(T)}; }
  pocketfft::stride_t wave_strides() const { return {ptrdiff_t(line_ * sizeof(Entry)), sizeof(Entry)}; }

  void transform_plane(int plane) const {
    pocketfft::r2c(plane_shape(), point_strides(), wave_strides(), 1, true, points_at(plane, 0), waves_at(plane, 0),
                   T(1));
    transform_columns(waves_at(plane, 0), sizes_[1], line_, true);
  }

  void restore_plane(int plane) const {
    for (int line = 0; line < sizes_[1]; ++line) {
      const int kept = std::min(line, sizes_[1] - line) <= structure_.bounds[1] ? structure_.bounds[2] + 1 : 0;
      std::fill(waves_at(plane, line) + kept, waves_at(plane, line + 1), Entry());
    }
    transform_columns(waves_at(plane, 0), sizes_[1], line_, false);
    pocketfft::c2r(plane_shape(), wave_strides(), point_strides(), 1, false, waves_at(plane, 0), points_at(plane, 0),
                   T(1));
  }

  // For the waves with this second index, it also does the transforms along the first axis.
  void respond(int channel, int second, double* virial) const {
    const int line = second < 0 ? second + sizes_[1] : second;
    transform_columns(waves_at(0, line), sizes_[0], Offset(sizes_[1]) * line_, true);
    for (int plane = 0; plane < sizes_[0]; ++plane) {
      const int first = 2 * plane < sizes_[0] ? plane : plane - sizes_[0];
      for (int third = 0; third <= structure_.bounds[2]; ++third) {
        Entry& entry = waves_at(plane, line)[third];
        Complex amplitude{};
        if (std::abs(first) <= structure_.bounds[0]) {
          if (const Wave wave = Wave::of(lattice_, first, second, third); wave.counts(work_.sum)) {
            const double factor = factors_[0][std::abs(first)] * factors_[1][std::abs(second)] * factors_[2][third];
            amplitude =
                wave.respond(work_, index_, channel, Complex{entry.real(), entry.imag()} * factor, virial) * factor;
          }
        }
        entry = {T(amplitude.real), T(amplitude.imaginary)};
      }
    }
    transform_columns(waves_at(0, line), sizes_[0], Offset(sizes_[1]) * line_, false);
  }

  const CoulombWork& work_;
  int index_;
  const CoulombStructure& structure_;
  const ReciprocalCell& lattice_;
  const int* sizes_;
  int line_;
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
