// The first wheels of LAMMPS 22 Jul 2025 lack this header, though atom.h includes it. Where it exists, it is found
// first.
#pragma once

namespace LAMMPS_NS {
class json;
}
