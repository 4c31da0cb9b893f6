#pragma once

#include "math/operands.hpp"

namespace freshet {

// An edge's share of a sum over pairs: a repulsion if there are weights, and else a tabulated function.
template <class T>
FRESHET_INLINE Sloped<T> pair_term(const Operands<T>& operands, int receiver, Offset edge) {
  const int own = operands.species[receiver], other = operands.species[operands.edges.senders[edge]];
  const T r = operands.edges.vectors[edge].length;
  if (!operands.weights) {
    const SplinePoint<T> point = operands.locate(receiver, edge, other, r);
    const T* rows = operands.table.coefficients + point.row;
    return {blend(point.value, rows), blend(point.slope, rows)};
  }
  return reinterpret_cast<const PairRepulsion<T>*>(operands.weights)[own * operands.table.species + other](r);
}

}  // namespace freshet
