#include "simulation/motion_tables.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "math/barostat.hpp"
#include "simulation/springs.hpp"

namespace freshet {
namespace {

constexpr double kParallel = 1e-6;  // radians; src/freshet/dynamics/degrees_of_freedom.py counts with the same

template <class T>
Slice append(std::vector<T>& table, const std::vector<T>& entries) {
  table.insert(table.end(), entries.begin(), entries.end());
  return {int(table.size() - entries.size()), int(entries.size())};
}

// The directions that are left once some are taken away, as a projector.
struct Directions {
  Cell projector = identity();

  void remove(const double* unit) {
    double rest[3] = {};
    add_product(rest, 1, unit, projector);
    const double square = dot(rest, rest);
    if (square <= kParallel * kParallel) return;
    for (int a = 0; a < 3; ++a) add_scaled(projector.row[a], -rest[a] / square, rest);
  }
  int count() const { return int(std::lround(trace(projector))); }
};

Cell complement(const Cell& projector) {
  Cell rest = identity();
  add_scaled(rest, -1, projector);
  return rest;
}

// The unit vector along a matrix's longest row.
void main_direction(const Cell& matrix, double* unit) {
  const auto shorter = [](const double* a, const double* b) { return dot(a, a) < dot(b, b); };
  const double* row = *std::max_element(matrix.row, matrix.row + 3, shorter);
  for (int a = 0; a < 3; ++a) unit[a] = row[a] / std::sqrt(dot(row, row));
}

Cell projector_of(const Particle& particle) {
  Cell projector = identity();
  for (double* row : projector.row) particle.keep_free_part(row);
  return projector;
}

Particle particle_of(const freshet_replica& replica, int64_t atom) {
  Particle particle{};
  particle.mass = replica.masses[atom];
  double* momentum = particle.next_momentum;
  std::copy_n(replica.momenta + 3 * atom, 3, momentum);
  if (!(particle.mass > 0) || !std::isfinite(particle.mass + dot(momentum, momentum))) {
    fail(FRESHET_BAD_STRUCTURE, "Atom ", atom, " needs a positive mass and a finite momentum. Check the input.");
  }
  Directions free;
  if (replica.free_directions) {
    std::memcpy(&free.projector, replica.free_directions + 9 * atom, sizeof(Cell));
    Cell excess = product(free.projector, transpose(free.projector));
    add_scaled(excess, -1, free.projector);
    if (!(squared_norm(excess) < kParallel * kParallel)) {
      fail(FRESHET_BAD_ARGUMENT, "The free directions of atom ", atom, " are not an orthogonal projector.");
    }
  }
  for (int a = 0; replica.fixed && a < 3; ++a) {
    if (!replica.fixed[3 * atom + a]) continue;
    free.remove(identity().row[a]);
    momentum[a] = 0;
  }
  particle.freedom = free.count();
  if (particle.freedom == 1) main_direction(free.projector, particle.axis);
  if (particle.freedom == 2) main_direction(complement(free.projector), particle.axis);
  return particle;
}

// The translations of the whole replica that no constraint and no spring resists. The total momentum is conserved
// along those.
Directions free_translations(const std::vector<Particle>& particles, const std::vector<Spring>& springs) {
  Directions translations;
  const auto remove_all = [&](const Cell& projector) {
    for (const double* row : projector.row) translations.remove(row);
  };
  for (const Particle& particle : particles) {
    if (particle.freedom < 3) remove_all(complement(projector_of(particle)));
  }
  for (const Spring& spring : springs) {
    if (spring.second == Spring::kToPoint) remove_all(identity());
    if (spring.second == Spring::kToPlane) translations.remove(spring.vector);
  }
  return translations;
}

// The pseudo-inverse of the mass that can move along the `held` directions.
Cell centre_response(const std::vector<Particle>& particles, const Cell& held) {
  Cell mass{};
  Directions immobile;
  for (const Particle& particle : particles) {
    const Cell movable = product(product(held, projector_of(particle)), held);
    add_scaled(mass, particle.mass, movable);
    for (const double* row : movable.row) immobile.remove(row);
  }
  if (immobile.count() == 3) return {};
  const Cell mobile = complement(immobile.projector);
  add_scaled(mass, trace(mass), immobile.projector);
  return product(product(mobile, inverse(mass)), mobile);
}

void set_strains(const freshet_replica& replica, Setup& setup) {
  const auto periodic = std::count(setup.periodic, setup.periodic + 3, true);
  if (replica.structure.atoms == 0 || periodic < (replica.strain_count ? 1 : 3)) {
    fail(FRESHET_BAD_STRUCTURE,
         "A barostat needs atoms in a cell that is periodic in all three directions, or at least ",
         "along those that it strains. Keep the volume fixed instead.");
  }
  if (replica.strain_count < 0 || replica.strain_count > 6) fail(FRESHET_BAD_ARGUMENT, "A cell has up to six strains.");
  setup.strain_count = std::max(1, replica.strain_count);
  setup.strains[0] = scaled(1 / std::sqrt(3.0), identity());
  for (int k = 0; k < replica.strain_count; ++k) std::memcpy(&setup.strains[k], replica.strains + 9 * k, sizeof(Cell));
}

// Deforming the cell must disturb nothing that is held in space.
void check_barostat(const Setup& setup, const std::vector<Particle>& particles, const std::vector<Spring>& springs) {
  const auto is_disturbed = [&](const Cell& held) {
    return std::any_of(setup.strains, setup.strains + setup.strain_count, [&](const Cell& strain) {
      return !(squared_norm(product(strain, held)) <= kParallel * kParallel * squared_norm(strain));
    });
  };
  if (is_disturbed(complement(free_translations(particles, {}).projector))) {
    fail(FRESHET_BAD_STRUCTURE, "A barostat would move the fixed atoms, or take atoms off their lines or planes. ",
         "Free them, or keep the volume fixed.");
  }
  if (is_disturbed(complement(free_translations({}, springs).projector))) {
    fail(FRESHET_BAD_STRUCTURE, "A barostat would move atoms against the point or plane of a Hookean spring, which ",
         "stays in place. Tie them to other atoms, or keep the volume fixed.");
  }
}

}  // namespace

Setup MotionTables::add(const freshet_replica& replica, const Integrator& integrator, bool free_centre_of_mass,
                        std::vector<Particle>& particles) {
  const int64_t atoms = replica.structure.atoms;
  if (replica.step < 0 || replica.degrees_of_freedom < 0 || !std::isfinite(replica.supplied_energy)) {
    fail(FRESHET_BAD_ARGUMENT, "A replica needs a finite supplied energy, and no negative step or degrees of freedom.");
  }
  Setup setup{};
  setup.thermal_energies = add_ramp(replica.thermal_energy_ramp, replica.thermal_energy, 0);
  setup.pressures = add_ramp(replica.pressure_ramp, replica.pressure, std::numeric_limits<double>::lowest());
  setup.degrees_of_freedom = double(replica.degrees_of_freedom);
  std::copy_n(replica.structure.periodic, 3, setup.periodic);
  for (int64_t atom = 0; atom < atoms; ++atom) particles.push_back(particle_of(replica, atom));

  const std::vector<Spring> own_springs = checked_springs(replica.springs, replica.spring_count, atoms);
  if (!own_springs.empty()) setup.lattice = lattice_of(Box::of(replica.structure));
  add_springs(own_springs, particles);
  const size_t first_member = members.size();
  const bool is_endless = add_bonds(replica, particles, integrator.timestep, setup);

  // With no thermostat the total momentum is conserved, and it may be meant, as for a projectile.
  const bool is_thermostatted = integrator.has_thermostat() && !free_centre_of_mass;
  setup.pins_centre = replica.fix_centre_of_mass && atoms > 0;
  if (setup.pins_centre || is_thermostatted) {
    const Cell held = setup.pins_centre ? identity() : free_translations(particles, own_springs).projector;
    setup.centre_response = centre_response(particles, held);
    setup.holds_centre = squared_norm(setup.centre_response) > 0;
  }
  setup.centre_moves_bonds =
      setup.pins_centre && std::any_of(members.begin() + first_member, members.end(),
                                       [&](const Member& member) { return particles[member.atom].freedom < 3; });
  if (integrator.cell_mobility == 0) return setup;

  set_strains(replica, setup);
  check_barostat(setup, particles, own_springs);
  if (is_endless) {
    fail(FRESHET_BAD_STRUCTURE, "Fixed bonds join an atom to its own periodic image, so a barostat can't change the ",
         "cell. Free some of them, or keep the volume fixed.");
  }
  const auto is_pressed = [](const RampPoint& point) { return point.value != 0; };
  if (std::count(setup.periodic, setup.periodic + 3, false) &&
      std::any_of(ramp_points.begin() + setup.pressures.first, ramp_points.end(), is_pressed)) {
    fail(FRESHET_BAD_STRUCTURE, "A pressure can't act on a slab or wire, which is not periodic in all three ",
         "directions: its volume counts the vacuum. Run it with no pressure, or check its pbc.");
  }
  // A centre of mass that is held has no part in the pressure.
  const auto bonded = int64_t(members.size() - first_member);
  setup.gas_particles = double(atoms - bonded + setup.molecules.count - (setup.pins_centre || !free_centre_of_mass));
  return setup;
}

Slice MotionTables::add_ramp(const freshet_ramp& ramp, double constant, double least) {
  std::vector<RampPoint> points;
  for (int64_t i = 0; i < ramp.count; ++i) points.push_back({ramp.points[2 * i], ramp.points[2 * i + 1]});
  if (points.empty()) points.push_back({0, constant});
  for (size_t i = 0; i < points.size(); ++i) {
    const auto [step, value] = points[i];
    if (!std::isfinite(step + value) || value < least || (i > 0 && step <= points[i - 1].step)) {
      fail(FRESHET_BAD_ARGUMENT,
           "A replica needs a finite pressure, no negative temperature, and ramps whose steps rise.");
    }
  }
  return append(ramp_points, points);
}

void MotionTables::add_springs(const std::vector<Spring>& given, std::vector<Particle>& particles) {
  std::vector<Spring> ends = given;
  for (Spring spring : given) {
    if (spring.second < 0) continue;
    std::swap(spring.first, spring.second);
    ends.push_back(spring);
  }
  std::stable_sort(ends.begin(), ends.end(), [](const Spring& a, const Spring& b) { return a.first < b.first; });
  for (const Spring& spring : ends) {
    Slice& own = particles[spring.first].springs;
    if (own.count++ == 0) own.first = int(springs.size());
    springs.push_back(spring);
  }
}

bool MotionTables::add_bonds(const freshet_replica& replica, const std::vector<Particle>& particles, double timestep,
                             Setup& setup) {
  if (replica.bond_count <= 0) return false;
  const auto atoms = int(replica.structure.atoms);
  std::vector<std::vector<Bond>> bonds_at(atoms);
  for (int64_t i = 0; i < replica.bond_count; ++i) {
    const auto& [first, second, length, image] = replica.bonds[i];
    bool is_sound = std::min(first, second) >= 0 && std::max(first, second) < atoms && first != second;
    for (int k = 0; k < 3; ++k) is_sound &= setup.periodic[k] || image[k] == 0;
    if (!is_sound || !(length > 0 && std::isfinite(length))) {
      fail(FRESHET_BAD_STRUCTURE, "Bond ", i, " needs two different atoms of the structure, a positive length, and ",
           "an image along periodic directions only.");
    }
    const Bond bond{first, second, length, {double(image[0]), double(image[1]), double(image[2])}};
    bonds_at[first].push_back(bond);
    bonds_at[second].push_back(bond);
  }

  bool is_endless = false;
  std::vector<Molecule> found;
  std::vector<Bond> to_colour;
  std::vector<int> place(atoms, -1);  // among its molecule's members
  for (int start = 0; start < atoms; ++start) {
    if (place[start] >= 0 || bonds_at[start].empty()) continue;
    std::vector<Member> own_members{{start, {}}};
    std::vector<Bond> own_bonds;
    place[start] = 0;
    for (size_t visited = 0; visited < own_members.size(); ++visited) {
      const Member member = own_members[visited];
      for (const Bond& bond : bonds_at[member.atom]) {
        const bool is_forwards = bond.first == member.atom;
        if (is_forwards) own_bonds.push_back(bond);
        Member other = member;
        other.atom = is_forwards ? bond.second : bond.first;
        add_scaled(other.image, is_forwards ? 1 : -1, bond.image);
        if (place[other.atom] < 0) {
          place[other.atom] = int(own_members.size());
          own_members.push_back(other);
        }
        is_endless |= !std::equal(other.image, other.image + 3, own_members[place[other.atom]].image);
      }
    }
    Molecule& molecule = found.emplace_back();
    molecule.members = append(members, own_members);
    const auto is_guided = [&](const Member& member) { return particles[member.atom].freedom % 3 != 0; };
    if (own_bonds.size() > Molecule::kMostBonds || std::any_of(own_members.begin(), own_members.end(), is_guided)) {
      append(to_colour, own_bonds);
      continue;
    }
    molecule.bonds = append(bonds, own_bonds);
    std::fill(std::begin(molecule.atoms), std::end(molecule.atoms), start);
    for (const Member& member : own_members) {
      const Particle& particle = particles[member.atom];
      molecule.atoms[place[member.atom]] = member.atom;
      molecule.mobilities[place[member.atom]] = particle.freedom ? timestep / particle.mass : 0;
    }
    for (size_t k = 0; k < own_bonds.size(); ++k) {
      molecule.signs[k][place[own_bonds[k].first]] = -1;
      molecule.signs[k][place[own_bonds[k].second]] = 1;
    }
  }
  setup.molecules = append(molecules, found);
  setup.colours = add_colours(to_colour, atoms);
  return is_endless;
}

// Each colour takes as many of the bonds that are left as it can.
Slice MotionTables::add_colours(const std::vector<Bond>& given, size_t atoms) {
  std::vector<Slice> found;
  for (std::vector<Bond> left = given; !left.empty();) {
    std::vector<bool> is_taken(atoms);
    std::vector<Bond> colour, rest;
    for (const Bond& bond : left) {
      const bool fits = !is_taken[bond.first] && !is_taken[bond.second];
      (fits ? colour : rest).push_back(bond);
      if (fits) is_taken[bond.first] = is_taken[bond.second] = true;
    }
    found.push_back(append(bonds, colour));
    left = std::move(rest);
  }
  return append(colours, found);
}

}  // namespace freshet
