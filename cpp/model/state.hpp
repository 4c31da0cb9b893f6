// A structure's total charge and spin, and the operator that reads them.
#pragma once

#include <cmath>
#include <variant>

#include "model/values.hpp"

namespace freshet {

struct State {
  bool given = false;
  double charge = 0, spin = 0;

  // A number that the model does not read may be NaN, which must not look like a change.
  bool operator==(const State& other) const {
    const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
    return given == other.given && same(charge, other.charge) && same(spin, other.spin);
  }
};

// The host evaluates it, once for each state.
struct ChargeAndSpin {
  struct Lookup {
    int first;
    Tensor rows;
  };
  struct Response {
    Tensor slopes, offsets, weight, bias;
  };
  using Function = std::variant<std::monostate, Lookup, Response>;
  int output, channels;
  Function charge, spin;

  // Zeroes a number that the model does not read. Throws BadStructure if the model does not have this state.
  State checked(State state, int structure) const;
  // The state must have been checked.
  std::vector<double> row(const State& state) const;
};

}  // namespace freshet
