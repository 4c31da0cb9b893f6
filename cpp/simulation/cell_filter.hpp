#pragma once

#include "simulation/free_strains.hpp"

namespace freshet {

// A cell's nine coordinates as in ASE's FrechetCellFilter: the logarithm of its deformation, times the number of atoms.
class CellFilter {
 public:
  CellFilter(const Box& start, const freshet_batch_options& options, double pressure);

  const Cell& coordinates() const { return coordinates_; }
  void move_to(const Cell& coordinates);
  // Undeformed row vectors times this are the present ones.
  const Cell& deformation() const { return deformation_; }
  // A vector that is not periodic stays as it was.
  Cell cell() const;
  // The forces on the coordinates, from dE/dstrain.
  Cell forces(const Cell& virial) const;

  // Whether any free strain changes the volume to first order.
  bool can_dilate() const;

 private:
  Cell constrained(Cell strain) const;
  void restore_volume();

  Box start_;
  FreeStrains strains_;
  freshet_cell_constraint constraint_;
  Cell dilation_;  // the free part of a uniform expansion
  double atoms_, pressure_;
  Cell coordinates_{}, deformation_ = identity();
};

}  // namespace freshet
