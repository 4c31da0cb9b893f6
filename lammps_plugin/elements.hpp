#pragma once

#include <string>
#include <vector>

#include "freshet.h"

namespace freshet_lammps {

// The atomic number of each atom type, counted from 1 as in LAMMPS. A NULL type has FRESHET_NO_ATOM.
using TypeElements = std::vector<int32_t>;

TypeElements parse_elements(const std::vector<std::string>& symbols, const freshet_model* model);

// A warning for each type whose mass suggests that the elements are in the wrong order.
std::vector<std::string> doubts_about_masses(const TypeElements& elements, const double* type_masses);

}  // namespace freshet_lammps
