#ifdef COMPUTE_CLASS
// clang-format off
ComputeStyle(freshet/deviation,ComputeFreshetDeviation);
// clang-format on
#else

#ifndef LMP_COMPUTE_FRESHET_DEVIATION_H
#define LMP_COMPUTE_FRESHET_DEVIATION_H

#include "compute_deviation.hpp"

namespace LAMMPS_NS {

using ComputeFreshetDeviation = freshet_lammps::ComputeDeviation;

}  // namespace LAMMPS_NS

#endif
#endif
