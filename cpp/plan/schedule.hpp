// A program's passes, and the place of each buffer.
#pragma once

#include "model/composition.hpp"
#include "plan/passes.hpp"

namespace freshet {

// A buffer that outlives its pass has a row for every atom; the others have rows for one tile.
// Values of edges have as many rows for each atom as it may have edges. Buffers whose lives do not overlap share their
// place.
struct Buffer {
  bool whole = false, on_edges = false;
  int offset = 0, stride = 0;  // the buffer starts at offset * the number of rows in its arena
  int exact_offset = -1;       // the same for the exact sums of an adjoint that edges add to
};

struct Schedule {
  std::vector<Pass> passes;
  std::vector<Buffer> buffers;
  int whole_width = 0, tile_width = 0, edge_width = 0, kept_edge_width = 0, exact_width = 0;
};

// Rows are spread by `padding` entries.
Schedule make_schedule(const Program& program, Recompute recompute, int padding);

// The memory of a schedule's buffers.
template <class T>
struct Arenas {
  T *whole, *tile;
  double* exact;  // null unless deterministic
  size_t atoms, tile_rows;
  T* edge = nullptr;
  size_t edge_rows = 0;
  T* kept_edge = nullptr;  // every pass must then have the same tiles, and give their edges the same rows
  size_t receivers = 0, places_per_atom = 0;

  Rows<T> rows(const Buffer& buffer, int first_of_tile) const {
    if (buffer.whole && buffer.on_edges) {
      return {kept_edge + (buffer.offset * receivers + size_t(first_of_tile) * buffer.stride) * places_per_atom, 0,
              buffer.stride};
    }
    if (buffer.whole) return {whole + buffer.offset * atoms, 0, buffer.stride};
    if (buffer.on_edges) return {edge + buffer.offset * edge_rows, 0, buffer.stride};
    return {tile + buffer.offset * tile_rows, first_of_tile, buffer.stride};
  }

  Rows<double> exact_rows(const Buffer& buffer) const {
    if (!exact || buffer.exact_offset < 0) return {};
    return {exact + buffer.exact_offset * atoms, 0, 2 * buffer.stride};
  }

  // Points the operands, whose tile is set, at a step's buffers.
  void bind(const Schedule& schedule, const Step& step, Operands<T>& operands) const {
    const auto find = [&](int id) { return id < 0 ? Rows<T>{} : rows(schedule.buffers[id], operands.first); };
    operands.output = find(step.output.value);
    operands.output_adjoint = find(step.output.adjoint);
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      operands.inputs[i] = find(step.inputs[i].value);
      operands.input_adjoints[i] = find(step.inputs[i].adjoint);
      operands.accumulate[i] = step.inputs[i].accumulate;
    }
    if (!step.backward) operands.accumulate[0] = step.output.accumulate;
    const bool writes_adjoint = step.backward && !step.inputs.empty();
    operands.exact_input_adjoint =
        writes_adjoint ? exact_rows(schedule.buffers[step.inputs[0].adjoint]) : Rows<double>{};
  }
};

// Cuts each species among the first `atoms` into runs of about equal length, none longer than `longest`.
std::vector<Run> cut_into_runs(const std::vector<int>& species, int atoms, int longest);
// Cuts them further, so that each has one mixture of experts.
std::vector<Run> cut_at_mixtures(const std::vector<Run>& runs, const Composition& composition);

}  // namespace freshet
