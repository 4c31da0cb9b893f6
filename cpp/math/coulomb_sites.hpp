// What a Coulomb sum does at each atom, however the potential is found.
//
// The sum is linear and symmetric. So the backward sweep is the same sum, with the output's adjoint as its sources.
// Forces and virials are those of the adjoint's multipoles in the forward potential, and the other way round.
#pragma once

#include "math/coulomb.hpp"
#include "math/multipoles.hpp"
#include "math/operands.hpp"

namespace freshet {

constexpr double kPi = 3.141592653589793;

struct alignas(16) Complex {
  double real, imaginary;

  FRESHET_INLINE Complex operator*(const Complex& other) const {
    return {real * other.real - imaginary * other.imaginary, real * other.imaginary + imaginary * other.real};
  }
  FRESHET_INLINE Complex operator*(double factor) const { return {real * factor, imaginary * factor}; }
  FRESHET_INLINE void operator+=(const Complex& other) { real += other.real, imaginary += other.imaginary; }
  FRESHET_INLINE Complex conjugate() const { return {real, -imaginary}; }
};

// The first two are for open structures.
enum class CoulombMethod { pairs, padded_mesh, waves, mesh };

// Sites are the atoms in the order of their structures. A domain has the sites of all domains, and owns some.
struct CoulombStructure {
  int first, count;  // its sites
  CoulombMethod method;
  int bounds[3];      // no wave has a larger index
  int mesh[3];        // its points along each cell vector
  int slab_axis;      // the open direction of a slab that gets the dipole correction, or -1
  Offset first_wave;  // in the spectra
  // Of a padded mesh, whose axes are x, y and z.
  double spacing;
  int gaussians;
  Offset first_table;  // in the padded kernels

  FRESHET_INLINE bool is_periodic() const { return method == CoulombMethod::waves || method == CoulombMethod::mesh; }
  FRESHET_INLINE bool has_mesh() const { return method == CoulombMethod::padded_mesh || method == CoulombMethod::mesh; }
  // Its box of waves. Those with a negative last index follow from the others, since the charges are real.
  FRESHET_INLINE Offset waves() const { return Offset(2 * bounds[0] + 1) * (2 * bounds[1] + 1) * (bounds[2] + 1); }
  FRESHET_INLINE Offset mesh_points() const { return Offset(mesh[0]) * mesh[1] * mesh[2]; }
  FRESHET_INLINE Offset mesh_waves() const { return Offset(mesh[0]) * mesh[1] * (mesh[2] / 2 + 1); }
};

// The cell over which a structure's sum is periodic.
struct ReciprocalCell {
  Cell inverse;  // fractions = position * inverse
  double volume;

  // The neighbour list knows only the periodic vectors, and none of a domain. `given` is zero where it knows them.
  FRESHET_INLINE static Cell cell_of(const Cell& listed, Cell given) {
    for (int k = 0; k < 3; ++k) {
      if (dot(given.row[k], given.row[k]) == 0) add_scaled(given.row[k], 1, listed.row[k]);
    }
    return given;
  }
  FRESHET_INLINE static ReciprocalCell of(const Cell& cell) { return {freshet::inverse(cell), freshet::volume(cell)}; }
  FRESHET_INLINE static ReciprocalCell of(const CoulombStructure& structure, const Cell& cell) {
    if (structure.method != CoulombMethod::padded_mesh) return of(cell);
    Cell padded{};
    for (int k = 0; k < 3; ++k) padded.row[k][k] = structure.mesh[k] * structure.spacing;
    return of(padded);
  }

  FRESHET_INLINE double fraction(const double* position, int k) const {
    return position[0] * inverse.row[0][k] + position[1] * inverse.row[1][k] + position[2] * inverse.row[2][k];
  }

  // The unit vector that is normal to the two other cell vectors.
  FRESHET_INLINE void normal(int k, double* unit) const {
    for (int a = 0; a < 3; ++a) unit[a] = inverse.row[a][k];
    const double scale = 1 / sqrt(dot(unit, unit));
    for (int a = 0; a < 3; ++a) unit[a] *= scale;
  }
};

// One operator's arrays, on the host or on a GPU. Those that come in twos are of the forward and the backward sweep.
struct CoulombWork {
  Coulomb sum;
  int backward;
  int structure_count, first_own, own;
  const int *atoms, *structure_of;  // of the own sites
  const CoulombStructure* structures;
  ReciprocalCell* lattices;
  double* positions;        // [site][3]
  double* moments[2];       // [site][channel][term]
  FieldTerm* fields[2];     // [own site][channel][term]
  double* slab_dipoles[2];  // [structure][channel]
  Complex* spectra;         // of the forward sweep
  const double *boys_table, *padded_kernels;

  template <int Degree>
  FRESHET_INLINE double* moments_of(int sweep, int site, int channel) const {
    return (sweep ? moments[1] : moments[0]) + (Offset(site) * sum.channels + channel) * cartesian_terms(Degree);
  }
  template <int Degree>
  FRESHET_INLINE FieldTerm* fields_of(int sweep, int own_site, int channel) const {
    return (sweep ? fields[1] : fields[0]) + (Offset(own_site) * sum.channels + channel) * cartesian_terms(Degree);
  }
  FRESHET_INLINE double& slab_dipole(int sweep, int structure, int channel) const {
    return (sweep ? slab_dipoles[1] : slab_dipoles[0])[structure * sum.channels + channel];
  }
  FRESHET_INLINE const double* position_of(int site) const { return positions + 3 * Offset(site); }
  FRESHET_INLINE Complex* spectrum(const CoulombStructure& structure, int channel) const {
    return spectra + structure.first_wave * sum.channels + channel * structure.waves();
  }
};

// A row has `padded` entries for each component.
template <int Degree, class T>
FRESHET_INLINE void load_site(const CoulombWork& work, int own_site, const Rows<T>& rows, int padded) {
  const T* row = rows[work.atoms[own_site]];
  for (int channel = 0; channel < work.sum.channels; ++channel) {
    double* moments = work.moments_of<Degree>(work.backward, work.first_own + own_site, channel);
    for (int term = 0; term < cartesian_terms(Degree); ++term) moments[term] = 0;
    for_each_monomial<Degree>(
        [&](int component, int term, double factor) { moments[term] += factor * row[component * padded + channel]; });
  }
}

// Of the point charges that stand for a multipole, the first is at the atom, and the others one step along each axis.
template <int Degree>
FRESHET_INLINE double point_charge(const double* moments, int point, double inverse_step) {
  if constexpr (Degree == 0) return moments[0];
  return point > 0 ? moments[point] * inverse_step : moments[0] - (moments[1] + moments[2] + moments[3]) * inverse_step;
}

// A site's share of its structure's dipole along a unit vector.
template <int Degree>
FRESHET_INLINE double dipole_along(const CoulombWork& work, const double* unit, int site, int channel) {
  const double* moments = work.moments_of<Degree>(work.backward, site, channel);
  double dipole = moments[0] * dot(unit, work.position_of(site));
  if constexpr (Degree > 0) dipole += dot(unit, moments + 1);
  return dipole;
}

// The uniform field that takes away that of a slab's images (Yeh and Berkowitz, J. Chem. Phys. 111, 3155).
template <int Degree>
FRESHET_INLINE void correct_slab(const CoulombWork& work, int own_site, int channel, double* virial) {
  const int structure = work.structure_of[own_site], site = work.first_own + own_site;
  const ReciprocalCell& lattice = work.lattices[structure];
  double normal[3];
  lattice.normal(work.structures[structure].slab_axis, normal);
  const double factor = 4 * kPi / lattice.volume, slope = factor * work.slab_dipole(work.backward, structure, channel);
  FieldTerm* fields = work.fields_of<Degree>(work.backward, own_site, channel);
  fields[0].value += slope * dot(normal, work.position_of(site));
  add_scaled(fields[0].gradient, slope, normal);
  for (int a = 0; Degree > 0 && a < 3; ++a) fields[1 + a].value += slope * normal[a];
  if (!work.backward) return;
  const double energy =
      factor * work.slab_dipole(0, structure, channel) * dipole_along<Degree>(work, normal, site, channel);
  add_outer_product(virial, 2 * energy, normal, normal);
  for (int a = 0; a < 3; ++a) virial[a] -= energy;
}

// Replaces the site's row by its fields. Backward, it also adds to the site's force and its share of the virial.
template <int Degree, class T>
FRESHET_INLINE void store_site(const CoulombWork& work, int own_site, const Rows<T>& rows, int padded, double* force,
                               double* virial) {
  const CoulombStructure& structure = work.structures[work.structure_of[own_site]];
  const bool periodic = structure.is_periodic();
  const int site = work.first_own + own_site;
  T* row = rows[work.atoms[own_site]];
  for (int channel = 0; channel < work.sum.channels; ++channel) {
    if (structure.slab_axis >= 0) correct_slab<Degree>(work, own_site, channel, virial);
    const FieldTerm* fields = work.fields_of<Degree>(work.backward, own_site, channel);
    double results[(Degree + 1) * (Degree + 1)] = {};
    for_each_monomial<Degree>(
        [&](int component, int term, double factor) { results[component] += factor * fields[term].value; });
    FRESHET_GPU_UNROLL
    for (int component = 0; component < (Degree + 1) * (Degree + 1); ++component) {
      T& entry = row[component * padded + channel];
      entry = T(results[component] - (periodic ? work.sum.self_terms[(component > 0) + (component > 3)] * entry : 0));
    }
    for (int sweep = 0; work.backward && sweep < 2; ++sweep) {
      const double* moments = work.moments_of<Degree>(sweep, site, channel);
      const FieldTerm* other = work.fields_of<Degree>(1 - sweep, own_site, channel);
      for_each_term<Degree>([&](CartesianTerm term) {
        add_scaled(force, -moments[term.index()], other[term.index()].gradient);
        // A strain changes the wave vectors, and leaves the multipoles as they are.
        FRESHET_GPU_UNROLL
        for (int n = 0; n < term.degree(); ++n) {
          const int a = term.axis(n);
          const double axis[3] = {double(a == 0), double(a == 1), double(a == 2)};
          if (!periodic) continue;
          add_outer_product(virial, -moments[term.index()], axis, other[term.raised(a, -1).index()].gradient);
        }
      });
    }
  }
  if (!work.backward || periodic) return;
  // A mesh's forces don't sum to exactly zero, so the arm starts within the structure.
  double arm[3];
  for (int a = 0; a < 3; ++a) arm[a] = work.position_of(site)[a] - work.position_of(structure.first)[a];
  add_outer_product(virial, -1, arm, force);
}

}  // namespace freshet
