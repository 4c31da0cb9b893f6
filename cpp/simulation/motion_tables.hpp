#pragma once

#include <vector>

#include "freshet.h"
#include "math/motion_state.hpp"

namespace freshet {

// The arrays of a Motion that never change, and to which each replica's Setup points.
class MotionTables {
 public:
  // Checks the replica, and fills in its particles. Throws an Error that says what is wrong with it.
  Setup add(const freshet_replica& replica, const Integrator& integrator, bool free_centre_of_mass,
            std::vector<Particle>& particles);

  std::vector<Spring> springs;
  std::vector<Bond> bonds;
  std::vector<Slice> colours;
  std::vector<Molecule> molecules;
  std::vector<Member> members;
  std::vector<RampPoint> ramp_points;

 private:
  Slice add_ramp(const freshet_ramp& ramp, double constant, double least);
  void add_springs(const std::vector<Spring>& given, std::vector<Particle>& particles);
  // Returns whether some chain of bonds leads from an atom to its own periodic image.
  bool add_bonds(const freshet_replica& replica, const std::vector<Particle>& particles, double timestep, Setup& setup);
  Slice add_colours(const std::vector<Bond>& given, size_t atoms);
};

}  // namespace freshet
