#include "simulation/optimizers.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "math/cell.hpp"

namespace freshet {
namespace {

constexpr double kLongestStep = 0.2;

// Separate sums, which the compiler may put in one vector.
double inner(const Vector& a, const Vector& b) {
  double sums[4] = {};
  size_t i = 0;
  for (; i + 4 <= a.size(); i += 4) {
    for (int k = 0; k < 4; ++k) sums[k] += a[i + k] * b[i + k];
  }
  for (; i < a.size(); ++i) sums[0] += a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

void add_multiple(Vector& to, double factor, const Vector& vector) {
  for (size_t i = 0; i < to.size(); ++i) to[i] += factor * vector[i];
}

void scale(Vector& vector, double factor) {
  for (double& entry : vector) entry *= factor;
}

// Bitzek et al., Phys. Rev. Lett. 97, 170201, with ASE's constants and order of operations.
class Fire : public Optimizer {
 public:
  void step(Vector& point, const Vector& forces) override {
    if (velocity_.empty()) {
      velocity_.resize(point.size());
    } else if (inner(forces, velocity_) > 0) {
      const double ratio = std::sqrt(inner(velocity_, velocity_) / inner(forces, forces));
      scale(velocity_, 1 - steering_);
      add_multiple(velocity_, steering_ * ratio, forces);
      if (steps_downhill_++ > kPatience) {
        timestep_ = std::min(1.1 * timestep_, 1.0);
        steering_ *= 0.99;
      }
    } else {
      scale(velocity_, 0);
      steering_ = kFirstSteering;
      timestep_ /= 2;
      steps_downhill_ = 0;
    }
    add_multiple(velocity_, timestep_, forces);
    add_multiple(point, std::min(timestep_, kLongestStep / std::sqrt(inner(velocity_, velocity_))), velocity_);
  }

 private:
  static constexpr int kPatience = 5;
  static constexpr double kFirstSteering = 0.1;

  Vector velocity_;
  double timestep_ = 0.1, steering_ = kFirstSteering;
  int steps_downhill_ = 0;
};

// Nocedal's two loops, with no line search. Unlike ASE's, it learns the scale of the curvature, and never steps uphill.
class Lbfgs : public Optimizer {
 public:
  void step(Vector& point, const Vector& forces) override {
    if (!last_point_.empty()) learn(point, forces);
    last_point_ = point;
    last_forces_ = forces;

    direction_ = forces;
    std::array<double, kMemory> parts;
    for (size_t i = pairs_.size(); i-- > 0;) {
      parts[i] = inner(pairs_[i].step, direction_) / pairs_[i].curvature;
      add_multiple(direction_, -parts[i], pairs_[i].change);
    }
    scale(direction_, softness_);
    for (size_t i = 0; i < pairs_.size(); ++i) {
      add_multiple(direction_, parts[i] - inner(pairs_[i].change, direction_) / pairs_[i].curvature, pairs_[i].step);
    }
    add_multiple(point, std::min(1.0, kLongestStep / longest_row(direction_)), direction_);
  }

 private:
  static constexpr size_t kMemory = 25;
  static constexpr double kSoftest = 1;  // A^2/eV

  struct Pair {
    Vector step, change;  // of the point, and of the gradient
    double curvature;     // their product
  };

  void learn(const Vector& point, const Vector& forces) {
    Pair pair{point, last_forces_, 0};
    add_multiple(pair.step, -1, last_point_);
    add_multiple(pair.change, -1, forces);
    pair.curvature = inner(pair.step, pair.change);
    const double change_squared = inner(pair.change, pair.change);
    if (!(pair.curvature > 1e-4 * std::sqrt(change_squared * inner(pair.step, pair.step)))) {
      // The surface curves down here, so nothing that was learnt holds, and longer steps are due.
      pairs_.clear();
      softness_ = std::min(2 * softness_, kSoftest);
      return;
    }
    // The usual estimate leans to the stiffest modes. Half as much again saves a few steps in a hundred.
    softness_ = std::min(1.5 * pair.curvature / change_squared, kSoftest);
    if (pairs_.size() == kMemory) pairs_.pop_front();
    pairs_.push_back(std::move(pair));
  }

  std::deque<Pair> pairs_;
  Vector last_point_, last_forces_, direction_;
  double softness_ = 1.0 / 70;
};

}  // namespace

double longest_row(const Vector& vector) {
  double most = 0;
  for (size_t i = 0; i < vector.size(); i += 3) most = std::max(most, dot(&vector[i], &vector[i]));
  return std::sqrt(most);
}

std::unique_ptr<Optimizer> make_optimizer(freshet_optimizer kind) {
  if (kind == FRESHET_FIRE) return std::make_unique<Fire>();
  return std::make_unique<Lbfgs>();
}

}  // namespace freshet
