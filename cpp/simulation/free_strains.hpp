#pragma once

#include <cmath>
#include <vector>

#include "neighbours/box.hpp"

namespace freshet {

// The strains that a cell may take: those that the user leaves free, and that lie in its periodic plane or line.
class FreeStrains {
 public:
  FreeStrains(const Box& box, const int32_t (&fixed)[3][3]) {
    for (int i = 0; i < 9; ++i) {
      Cell strain{};
      strain.row[i / 3][i % 3] = 1;
      if (fixed[i / 3][i % 3]) hold(strain);
    }
    // Each row is normal to the periodic vectors, and together they span all such directions.
    const Cell normals = normal_projector(box);
    for (int i = 0; i < 9; ++i) {
      Cell strain{};
      add_scaled(strain.row[i / 3], 1, normals.row[i % 3]);
      hold(strain);
      hold(transpose(strain));
    }
  }

  Cell free_part(Cell strain) const {
    for (const Cell& held : held_) {
      double overlap = 0;
      for (int k = 0; k < 3; ++k) overlap += dot(held.row[k], strain.row[k]);
      add_scaled(strain, -overlap, held);
    }
    return strain;
  }

 private:
  // Allows for a slab whose vectors were saved as text, and so lie only nearly in the plane that a mask frees.
  static constexpr double kNegligible = 1e-4;

  static Cell normal_projector(const Box& box) {
    Cell projector = identity();
    for (int k = 0; k < 3; ++k) {
      double along[3] = {};
      if (box.periodic[k]) add_product(along, 1, box.cell.row[k], projector);
      const double square = dot(along, along);
      for (int a = 0; a < 3 && square > 0; ++a) add_scaled(projector.row[a], -along[a] / square, along);
    }
    return projector;
  }

  void hold(const Cell& strain) {
    const Cell rest = free_part(strain);
    const double norm = std::sqrt(squared_norm(rest));
    if (norm > kNegligible) held_.push_back(scaled(1 / norm, rest));
  }

  std::vector<Cell> held_;  // orthonormal
};

}  // namespace freshet
