#pragma once

#include "math/cell.hpp"

namespace freshet {

// A cell's nine coordinates as in ASE's FrechetCellFilter: the logarithm of its deformation, times the number of atoms.
class CellFilter {
 public:
  // `mask` is 1 for the strains that may change, and 0 for the others.
  CellFilter(const Cell& start, int atoms, const Cell& mask, double pressure);

  const Cell& coordinates() const { return coordinates_; }
  void move_to(const Cell& coordinates);
  // Undeformed row vectors times this are the present ones.
  const Cell& deformation() const { return deformation_; }
  Cell cell() const { return product(start_, deformation_); }
  // The forces on the coordinates, from dE/dstrain.
  Cell forces(const Cell& virial) const;

 private:
  Cell start_, mask_;
  double atoms_, pressure_;
  Cell coordinates_{}, deformation_ = identity();
};

}  // namespace freshet
