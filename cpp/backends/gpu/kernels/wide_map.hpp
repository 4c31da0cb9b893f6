// Large maps on edges, on Hopper. Their inputs are split rows, so a multiprocessor has little to do but multiply.
//
// Each has one block. One warp of it draws tasks, which are a job's 128 columns for a range of rows, and has their
// slices copied to shared memory as one stream. Groups of four warps multiply those, 64 rows at a time, and add the
// products up in float32. A row's bits depend on no other row.
#pragma once

#include "backends/gpu/kernels/blocks/copy_engine.hpp"
#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/tile.hpp"
#include "backends/gpu/kernels/blocks/wide_products.hpp"

namespace freshet::cuda {

class WideMap {
 public:
  FRESHET_INLINE WideMap(const Operands<Real>& operands, const WideTables& tables, const TensorMap& inputs)
      : operands_(operands), tables_(tables), inputs_(inputs), shared_(shared_memory<Shared, kWideMapBytes>()) {}

  FRESHET_INLINE void run() {
    if (threadIdx.x == 0) {
      shared_.of_weights.set_up(1, kHopperWorkers);
      shared_.of_inputs.set_up(1 + kWarp, kHopperWorkers / kGroups);
    }
    share_barriers(&shared_);
    follow_previous_kernel();
    const int rows = *operands_.edge_rows.count, warp = __shfl_sync(kAllLanes, warp_in_block(), 0);
    if (is_worker<40>()) return work(warp / kTileWarps, rows);
    if (warp == kGroups * kTileWarps) supply(rows);
  }

 private:
  // Each group has 64 rows in each turn. A slot of inputs always serves the same group, which so sees all its phases.
  static constexpr int kGroups = kHopperWorkers / kBlockThreads, kTurns = 2, kParts = kGroups * kTurns;
  static constexpr int kWeightSlots = 3, kInputSlots = 4 * kGroups, kSteps = kWideColumns / 16;

  // 64 rows of a slice of the inputs.
  struct InputSlice {
    SplitLine lines[kWideDepth / 32][kWideRows];
  };

  // What comes with a slice's weights.
  struct alignas(16) Note {
    int first_row, output_offset, columns;  // the last is where the job's WideColumns are
    enum Kind { goes_on, ends_task, ends_stream } kind;
  };

  struct Shared {
    WideSlice weights[kWeightSlots];
    InputSlice inputs[kInputSlots];
    float scales[kInputSlots][kWideRows];
    Note notes[kWeightSlots];
    Ring<kWeightSlots> of_weights;
    Ring<kInputSlots> of_inputs;
  };

  // Tasks start in their order, so a range's jobs find its inputs in the cache. Every block draws once too often, and
  // the last of those draws leaves the counter at zero.
  FRESHET_INLINE unsigned draw(unsigned tasks) const {
    const unsigned task = lane() == 0 ? atomicInc(tables_.drawn, tasks + gridDim.x - 1) : 0;
    return __shfl_sync(kAllLanes, task, 0);
  }

  FRESHET_INLINE void supply(int rows) {
    constexpr int kRows = kParts * kWideRows;
    const unsigned jobs = tables_.job_count, tasks = (rows + kRows - 1) / kRows * jobs;
    unsigned step = 0;
    for (unsigned task = draw(tasks); task < tasks; task = draw(tasks)) {
      const WideJob job = tables_.jobs[task % jobs];
      const int first_row = task / jobs * kRows;
#pragma unroll 1
      for (int s = 0; s < job.slices; ++s, ++step) {
        const int channel = tables_.channels[job.first_slice + s], slot = shared_.of_weights.await_empty(step);
        if (lane() == 0) {
          shared_.notes[slot] = {first_row, job.output_offset, job.weights,
                                 s + 1 < job.slices ? Note::goes_on : Note::ends_task};
          const auto* slices = reinterpret_cast<const WideSlice*>(&columns_at(job.weights) + 1);
          shared_.of_weights.full[slot].arrive_expecting(sizeof(WideSlice));
          copy_bytes(&shared_.weights[slot], slices + s, sizeof(WideSlice), shared_.of_weights.full[slot]);
        }
#pragma unroll 1
        for (int part = 0; part < kParts; ++part)
          supply_inputs(step * kParts + part, first_row + part * kWideRows, channel, rows);
      }
    }
    const int slot = shared_.of_weights.await_empty(step);
    if (lane() == 0) {
      shared_.notes[slot].kind = Note::ends_stream;
      shared_.of_weights.full[slot].arrive();
    }
    commit_copies();
    await_copies();
  }

  // Rows past the end hold anything, and their results are dropped.
  FRESHET_INLINE void supply_inputs(unsigned use, int first_row, int channel, int rows) {
    const int slot = shared_.of_inputs.await_empty(use);
    PhaseBarrier& full = shared_.of_inputs.full[slot];
    for (int row = lane(); row < kWideRows; row += kWarp) {
      copy_word_async(&shared_.scales[slot][row],
                      operands_.inputs[0][min(first_row + row, rows - 1)] + (tables_.scales + channel / kWideDepth));
    }
    full.arrive_after_copies();
    if (lane() != 0) return;
    full.arrive_expecting(sizeof(InputSlice));
    for (int half = 0; half < 2; ++half)
      copy_box(shared_.inputs[slot].lines[half], inputs_, channel + half * kWarp, first_row, full);
  }

  FRESHET_INLINE void work(int group, int rows) {
    const int own_row = kFragmentRows * warp_in_team() + Fragment::row(0);
    Pack4 sums[kTurns][2][kSteps] = {};
    for (unsigned step = 0;; ++step) {
      const int of_weights = shared_.of_weights.await_full(step);
      const Note note = shared_.notes[of_weights];
      if (note.kind == Note::ends_stream) return;
      FRESHET_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        const int part = turn * kGroups + group, slot = shared_.of_inputs.await_full(step * kParts + part);
        const float scales[] = {shared_.scales[slot][own_row], shared_.scales[slot][own_row + 8]};
        GroupProduct<kWideColumns> product;
        multiply(product, {&shared_.inputs[slot], kWideRows}, {&shared_.weights[of_weights], kWideColumns});
        shared_.of_inputs.empty[slot].arrive();
        if (turn == kTurns - 1) shared_.of_weights.empty[of_weights].arrive();
        FRESHET_UNROLL
        for (int i = 0; i < 8 * kSteps; ++i)
          sums[turn][i / 4 % 2][i / 8].of[i % 4] += scales[i / 4 % 2] * product.at(i / 4 % 2, i / 8, i % 4);
        if (note.kind == Note::ends_task) finish(sums[turn], note, note.first_row + part * kWideRows + own_row, rows);
      }
    }
  }

  FRESHET_INLINE static void multiply(GroupProduct<kWideColumns>& product, SharedFactor inputs, SharedFactor weights) {
    constexpr int kDeeper = kWideDepth / 16;
    product.begin();
    product.multiply<false>(inputs.at(0, false), weights.at(0, true));
    FRESHET_UNROLL
    for (int i = 1; i < 3 * kDeeper; ++i)
      product.multiply<true>(inputs.at(i % kDeeper, i / kDeeper == 1), weights.at(i % kDeeper, i / kDeeper == 0));
    product.finish();
  }

  // Stores the sums, and clears them.
  FRESHET_INLINE void finish(Pack4 (&sums)[2][kSteps], const Note& note, int row, int rows) const {
    const int first = 4 * (lane() % 4);
    const WideColumns& columns = columns_at(note.columns);
    Real* outputs[] = {operands_.output[row], operands_.output[row + 8]};
    FRESHET_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const Pack4 scales = Pack4::read_only(columns.scales + first + 16 * step),
                  biases = Pack4::read_only(columns.biases + first + 16 * step);
      FRESHET_UNROLL
      for (int half = 0; half < 2; ++half) {
        Pack4& four = sums[half][step];
        for (int i = 0; i < 4; ++i) four.of[i] = scales.of[i] * four.of[i] + biases.of[i];
        if (row + 8 * half < rows) four.store(outputs[half] + (note.output_offset + first) + 16 * step);
        four = {};
      }
    }
  }

  FRESHET_INLINE const WideColumns& columns_at(int offset) const {
    return *reinterpret_cast<const WideColumns*>(operands_.weights + offset);
  }

  const Operands<Real>& operands_;
  const WideTables& tables_;
  const TensorMap& inputs_;
  Shared& shared_;
};

extern "C" __global__ void __launch_bounds__(kHopperThreads, 1)
    wide_map(const Operands<Real> operands, const WideTables tables, const __grid_constant__ TensorMap inputs) {
  WideMap(operands, tables, inputs).run();
}

}  // namespace freshet::cuda
