#pragma once

#include "math/operands.hpp"

namespace freshet {

// Rows are a few scalars, so this goes entry by entry.
struct ReciprocalRow {
  static constexpr int kChannelsPerLane = 1;
  int channels, padded;

  template <class Visit>
  FRESHET_INLINE void visit_fields(Visit visit) const {
    visit(channels, padded);
  }

  template <class Lanes, class T, class Visit>
  FRESHET_INLINE void for_each_entry(const Operands<T>& operands, int row, Visit visit) const {
    for (int first = Lanes::first(); first < padded; first += Lanes::kStep) {
      for (int c = first; c < first + int(sizeof(typename Lanes::Values) / sizeof(T)); ++c) {
        visit(c, c < channels ? operands.inputs[0][row][c] : T(0));
      }
    }
  }

  template <class Lanes, class T>
  FRESHET_INLINE void forward(const Operands<T>& operands, int row) const {
    for_each_entry<Lanes>(operands, row, [&](int c, T x) { operands.output[row][c] = x == 0 ? 1 : 1 / x; });
  }

  template <class Lanes, class T>
  FRESHET_INLINE void backward(const Operands<T>& operands, int row) const {
    for_each_entry<Lanes>(operands, row, [&](int c, T x) {
      const T adjoint = x == 0 ? 0 : -operands.output_adjoint[row][c] / x / x;
      write(operands.input_adjoints[0][row][c], adjoint, operands.accumulate[0]);
    });
  }
};

}  // namespace freshet
