// A model is fitted only where atoms repel each other moderately. Closer in, its energy may fall again, into a "hole"
// where a relaxation can even converge. Distances alone don't show that: under pressure, or in a multiple bond, atoms
// are as close. But the way out of a hole leads over the repulsive wall. So a suspect structure is expanded step by
// step, and has collapsed if its enthalpy first rises and then falls.
#pragma once

#include <cmath>
#include <string>

#include "model/elements.hpp"
#include "simulation/closest_pair.hpp"
#include "support/error.hpp"

namespace freshet {

class CollapseCheck {
 public:
  struct Arrangement {
    const std::vector<double>& positions;
    const Box& box;
  };

  // `binding` is the energy less the elements' offsets, for each atom. `numbers` and `end` must outlive the check.
  CollapseCheck(const std::vector<int32_t>& numbers, Arrangement start, Arrangement end, bool converged,
                double pressure, double energy, double binding)
      : numbers_(numbers), positions_(end.positions), box_(end.box), pressure_(pressure), energy_(energy) {
    const bool odd_energy = binding < kLowestBinding || binding > kHighestBinding;
    try {
      pair_ = closest_pair(numbers, positions_.data(), box_, odd_energy ? 1 : kSuspectRatio);
      const auto started_below = [&](double ratio) {
        return closest_pair(numbers, start.positions.data(), start.box, ratio).has_value();
      };
      if (pair_ && (converged || odd_energy)) {
        // Atoms that were given too close have a high energy while the model pushes them apart.
        const bool is_leaving = !converged && binding > 0 && started_below(pair_->ratio);
        collapsed_ = !is_leaving && (pair_->ratio < kImpossibleRatio || std::abs(binding) > kImpossibleBinding);
      } else if (pair_ && started_below(pair_->ratio / kLeastApproach)) {
        pair_.reset();  // the steps ran out on atoms that were as close from the start
      }
    } catch (const Crowding&) {
      collapsed_ = true;
    } catch (const BadStructure&) {
      collapsed_ = true;
    }
    follow(Path::kWholeStructure);
  }

  bool needs_evaluation() const { return pair_ && !collapsed_ && path_ != Path::kNone; }
  bool has_collapsed() const { return collapsed_; }

  // The next structure on the way out.
  void place(std::vector<double>& positions, Box& box) const {
    positions = positions_;
    box = box_;
    if (path_ == Path::kWholeStructure) {
      for (double& coordinate : positions) coordinate *= scale_;
      box.cell = scaled(scale_, box.cell);
      return;
    }
    const double shift = (scale_ - 1) * pair_->edge.length / 2;
    add_scaled(&positions[3 * size_t(pair_->first)], -shift, pair_->edge.direction);
    add_scaled(&positions[3 * size_t(pair_->second)], shift, pair_->edge.direction);
  }

  void take(double energy) {
    const bool whole = path_ == Path::kWholeStructure;
    const double work = whole ? pressure_ * volume(box_.cell) * (std::pow(scale_, 3) - 1) : 0;
    const double enthalpy = (energy - energy_ + work) / (whole ? box_.atoms : 2);
    valley_ = std::min(valley_, enthalpy);
    if (enthalpy > valley_ + kLeastRise) peak_ = std::max(peak_, enthalpy);
    collapsed_ = enthalpy < peak_ - kLeastFall;
    scale_ *= kExpansion;
    if (scale_ <= std::max(kLastRatio / pair_->ratio, kLeastLastScale)) return;
    // One fused pair hardly shows in the mean over many atoms, so it is then pulled apart alone.
    follow(whole && box_.atoms > 2 && pair_->first != pair_->second ? Path::kPair : Path::kNone);
  }

  std::string message() const {
    const auto name = [&](int atom) { return text(atom, " (", element_symbol(numbers_[atom]), ")"); };
    const std::string where = pair_ ? text(": atoms ", name(pair_->first), " and ", name(pair_->second), " are ",
                                           std::round(100 * pair_->edge.length) / 100, " A apart")
                                    : "";
    return text("The structure has collapsed into a hole of the model, where its energy has no meaning", where,
                ". Start from a larger cell or longer bonds, or use a model with a repulsive core such as ZBL.");
  }

 private:
  enum class Path { kWholeStructure, kPair, kNone };

  // Of a distance to the covalent radii. N2 has 0.78, Cr2 0.6, and alkali metals at 1 TPa nearly 0.5.
  static constexpr double kImpossibleRatio = 0.4, kSuspectRatio = 0.75, kLastRatio = 1.1;
  static constexpr double kLeastApproach = 0.85;
  static constexpr double kFirstScale = 1.02, kExpansion = 1.06, kLeastLastScale = 1.3;
  // In eV for each atom.
  static constexpr double kLowestBinding = -12, kHighestBinding = 2, kImpossibleBinding = 1000, kLeastRise = 1e-3,
                          kLeastFall = 0.5;

  void follow(Path path) {
    path_ = path;
    scale_ = kFirstScale;
    valley_ = 0;
    peak_ = -HUGE_VAL;
  }

  const std::vector<int32_t>& numbers_;
  const std::vector<double>& positions_;
  Box box_;
  double pressure_, energy_;
  std::optional<AtomPair> pair_;
  bool collapsed_ = false;
  Path path_;
  double scale_, valley_, peak_;
};

}  // namespace freshet
