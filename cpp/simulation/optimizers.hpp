#pragma once

#include <memory>
#include <vector>

#include "freshet.h"

namespace freshet {

// Three coordinates a row.
using Vector = std::vector<double>;

double longest_row(const Vector& vector);

class Optimizer {
 public:
  virtual ~Optimizer() = default;
  // Moves `point` one step on, given the forces there.
  virtual void step(Vector& point, const Vector& forces) = 0;
};

std::unique_ptr<Optimizer> make_optimizer(freshet_optimizer kind);

}  // namespace freshet
