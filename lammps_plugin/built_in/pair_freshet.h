// LAMMPS's build finds the styles to compile in by these lines, in headers with names like this one.
#ifdef PAIR_CLASS
// clang-format off
PairStyle(freshet,PairFreshetBuiltIn);
// clang-format on
#else

#ifndef LMP_PAIR_FRESHET_H
#define LMP_PAIR_FRESHET_H

#include "pair_freshet.hpp"

namespace LAMMPS_NS {

class PairFreshetBuiltIn : public freshet_lammps::PairFreshet {
 public:
  explicit PairFreshetBuiltIn(LAMMPS* lammps);
};

}  // namespace LAMMPS_NS

#endif
#endif
