#pragma once

#include <string>
#include <vector>

#include "freshet.h"

namespace LAMMPS_NS {
class LAMMPS;
}

namespace freshet_lammps {

// The atomic number of each atom type, counted from 1 as in LAMMPS. A NULL type has FRESHET_NO_ATOM.
using TypeElements = std::vector<int32_t>;

// For a pair_coeff line that lists no elements: the types' labels, which must all be elements or NULL.
std::vector<std::string> symbols_from_labels(LAMMPS_NS::LAMMPS& lammps);

// `name` is what a refusal calls the model.
TypeElements parse_elements(const std::vector<std::string>& symbols, const freshet_model* model,
                            const std::string& name);

// A warning for each type whose mass suggests that the elements are in the wrong order.
std::vector<std::string> mass_warnings(const TypeElements& elements, const double* type_masses);
// The same for each type whose label is another element.
std::vector<std::string> label_warnings(const TypeElements& elements, LAMMPS_NS::LAMMPS& lammps);

}  // namespace freshet_lammps
