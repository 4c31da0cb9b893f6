#pragma once

#include "simulation/free_strains.hpp"

namespace freshet {

// A cell's nine coordinates as in ASE's FrechetCellFilter: the logarithm of its deformation, times the number of atoms.
class CellFilter {
 public:
  CellFilter(const Box& start, const freshet_batch_options& options);

  const Cell& coordinates() const { return coordinates_; }
  void move_to(const Cell& coordinates);
  // Undeformed row vectors times this are the present ones.
  const Cell& deformation() const { return deformation_; }
  // A vector that is not periodic stays as it was.
  Cell cell() const;
  // The forces on the coordinates, from dE/dstrain.
  Cell forces(const Cell& virial) const;

 private:
  Box start_;
  FreeStrains strains_;
  double atoms_, pressure_;
  Cell coordinates_{}, deformation_ = identity();
};

}  // namespace freshet
