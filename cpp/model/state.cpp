#include "model/state.hpp"

#include <cmath>

#include "math/activation.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

double checked_number(const ChargeAndSpin::Function& function, double number, const char* name, int structure) {
  if (std::holds_alternative<std::monostate>(function)) return 0;
  if (!std::isfinite(number)) fail_structure(structure, "The ", name, " must be a finite number, not ", number, ".");
  if (const auto* lookup = std::get_if<ChargeAndSpin::Lookup>(&function)) {
    const int last = lookup->first + lookup->rows.shape[0] - 1;
    if (number != std::floor(number) || number < lookup->first || number > last) {
      fail_structure(structure, "The ", name, " is ", number, ", but the model has only the whole numbers from ",
                     lookup->first, " to ", last, ". Correct it, or use another model.");
    }
  }
  return number;
}

void add(const ChargeAndSpin::Function& function, double number, std::vector<double>& sum) {
  const auto add_row = [&](double factor, const double* row) {
    for (size_t c = 0; c < sum.size(); ++c) sum[c] += factor * row[c];
  };
  if (const auto* lookup = std::get_if<ChargeAndSpin::Lookup>(&function)) {
    add_row(1, lookup->rows.slice(int(number) - lookup->first));
  } else if (const auto* response = std::get_if<ChargeAndSpin::Response>(&function)) {
    add_row(1, response->bias.values.data());
    for (int h = 0; h < response->slopes.shape[0]; ++h) {
      const double x = number * response->slopes.values[h] + response->offsets.values[h];
      add_row(activate(Activation::silu, x).value, response->weight.slice(h));
    }
  }
}

}  // namespace

State ChargeAndSpin::checked(State state, int structure) const {
  if (!state.given) {
    fail_structure(structure,
                   "The model depends on the total charge and spin, and none are given. State them with the ",
                   "structure, or use the file from `freshet convert MODEL --charge Q --spin S -o fixed.freshet`.");
  }
  return {true, checked_number(charge, state.charge, "charge", structure),
          checked_number(spin, state.spin, "spin", structure)};
}

std::vector<double> ChargeAndSpin::row(const State& state) const {
  std::vector<double> result(channels);
  add(charge, state.charge, result);
  add(spin, state.spin, result);
  for (double& entry : result) entry = activate(Activation::silu, entry).value;
  return result;
}

}  // namespace freshet
