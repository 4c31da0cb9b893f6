#pragma once

#include "ranks.hpp"

namespace freshet_lammps {

// This rank's part of the machine that it runs on.
struct NodeShare {
  int place;  // among the machine's ranks, from 0
  int cores;
};

// Collective.
NodeShare share_node(const Ranks& ranks);

}  // namespace freshet_lammps
