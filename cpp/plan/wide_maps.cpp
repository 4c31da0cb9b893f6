#include "plan/wide_maps.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "plan/weight_tiles.hpp"
#include "support/float16.hpp"

namespace freshet {
namespace {

size_t size_of(const WideColumnBlock& block) {
  return (sizeof(WideColumns) + block.slices * sizeof(WideSlice)) / sizeof(float);
}

void set_weight(SplitLine* lines, int channel, int line, double weight) {
  for (const int place : {channel, channel + 32}) lines[line].parts[place ^ line % 8 * 8] = take_float16(weight);
}

// All of a Linear's terms and biases as one matrix, [output channel][input channel], whose last input is a one.
using Columns = std::vector<std::array<double, kNetworkWidth + 1>>;

Columns columns_of(const Linear& op, const Program& program) {
  const std::vector<int> offsets = block_offsets(padded(program.model->values[op.output], program.panel));
  Columns columns(offsets.back());
  for (const Linear::Term& term : op.terms) {
    const size_t width = term.weight.shape[2];
    for (size_t i = 0; i < term.weight.values.size(); ++i)
      columns[offsets[term.target] + i % width][i / width] += term.weight.values[i];
  }
  for (const Linear::Bias& bias : op.biases) {
    for (size_t c = 0; c < bias.weight.values.size(); ++c)
      columns[offsets[bias.target] + c].back() += bias.weight.values[c];
  }
  return columns;
}

// Returns where it ends.
char* pack_piece(const Columns& all, const FrameBlock& block, int first, bool backward, char* to) {
  const int count = (block.order + 1) * kPieceChannels;
  const auto column = [&](int n) -> const auto& {
    return all[block.weight_offsets[n / kPieceChannels] + first + n % kPieceChannels];
  };
  double largest = 0;
  for (int n = 0; n < count; ++n) {
    for (int row = 0; row < kNetworkWidth; ++row) largest = std::max(largest, std::abs(column(n)[row]));
  }
  PieceColumns columns{{}, power_below(largest / kWeightTileGain)};
  std::vector<SplitLine> lines(kNetworkWidth / 32 * count);
  for (int n = 0; n < count; ++n) {
    const int c = n % kPieceChannels;
    columns.biases[n / kPieceChannels][c] = float(column(n).back());
    // See WeightedRotation::channel_of().
    const int in_fragment = backward ? n : n - c + c / 4 % 2 * 16 + c / 8 * 4 + c % 4;
    for (int row = 0; row < kNetworkWidth && largest > 0; ++row) {
      set_weight(&lines[row / 32 * count], tensor_core_place(row % 32), tensor_core_place(in_fragment),
                 column(n)[row] / columns.scale);
    }
  }
  std::memcpy(to, lines.data(), piece_line_bytes(block.order + 1));
  std::memcpy(to + piece_line_bytes(block.order + 1), &columns, sizeof columns);
  return to + piece_bytes(block.order + 1);
}

// A warp that splits takes 128 channels at a time, and a job has as many columns.
bool has_wide_blocks(const Map& map) {
  const auto is_wide = [](const auto& block) { return block.channels % kWideColumns == 0; };
  return std::all_of(map.targets.begin(), map.targets.end(), [&](const Map::Target& target) {
    return target.components == 1 && is_wide(target) && !target.sources.empty() &&
           std::all_of(target.sources.begin(), target.sources.end(), is_wide);
  });
}

// Whether the step can split what it writes to the buffer.
bool can_split(const FrameKernel& kernel, const Step& step, int buffer) {
  using Kind = FrameKernel::Kind;
  if (kernel.kind == Kind::network) return !step.backward;
  if (kernel.kind == Kind::rotate) return !step.backward || buffer == step.inputs[1].adjoint;
  return kernel.kind == Kind::moments && step.backward &&
         std::all_of(kernel.moments.begin(), kernel.moments.end(), [&](const MomentBlock& block) {
           return block.gate < 0 || block.channels_per_lane(kernel.degree) * 32 >= kWideDepth;
         });
}

}  // namespace

void widen_maps(Program& program) {
  std::vector<const Step*> steps;
  std::vector<std::vector<const Step*>> readers(program.widths.size()), writers(program.widths.size());
  for (const Stage& stage : program.stages) {
    for (const std::vector<Step>* sweep : {&stage.forward, &stage.backward}) {
      for (const Step& step : *sweep) {
        steps.push_back(&step);
        (step.backward ? readers[step.output.adjoint] : writers[step.output.value]).push_back(&step);
        for (const Operand& input : step.inputs) {
          if (input.value >= 0) readers[input.value].push_back(&step);
          if (input.adjoint >= 0) writers[input.adjoint].push_back(&step);
        }
      }
    }
  }
  for (const Step* step : steps) {
    auto* map = std::get_if<Map>(&program.kernels[step->kernel]);
    if (!map || !map->on_edges || step->output.accumulate || !has_wide_blocks(*map)) continue;
    const int buffer = step->inputs[0].value;
    if (readers[buffer].size() != 1 || writers[buffer].size() != 1) continue;
    const Step& writer = *writers[buffer][0];
    auto* kernel = std::get_if<FrameKernel>(&program.kernels[writer.kernel]);
    if (!kernel || !can_split(*kernel, writer, buffer)) continue;
    int& width = program.widths[buffer];
    map->input_scales = kernel->scales[writer.backward] = width;
    width += padded({{width / kWideDepth, 0}}, program.panel)[0].channels;
    make_wide(*map);
  }
}

void make_wide(Map& map) {
  map.wide = true;
  map.tiled = false;
  const WideColumnBlock last = column_blocks(map).back();
  map.shared_size = last.weights + size_of(last);
}

std::vector<WideColumnBlock> column_blocks(const Map& map) {
  std::vector<WideColumnBlock> blocks;
  for (const Map::Target& target : map.targets) {
    int slices = 0;
    for (const Map::Source& source : target.sources) slices += source.channels / kWideDepth;
    for (int column = 0; column < target.channels; column += kWideColumns)
      blocks.push_back({&target, column, slices, blocks.empty() ? 0 : blocks.back().weights + size_of(blocks.back())});
  }
  return blocks;
}

void pack_wide(const Map& map, void* weights) {
  for (const WideColumnBlock& block : column_blocks(map)) {
    // Calls visit(input channel among all sources, column, weight) for those that are not padding.
    const auto for_each_weight = [&](auto visit) {
      int first = 0;
      for (const Map::Source& source : block.target->sources) {
        const Tensor& tensor = *source.matrix.tensor;
        const int rows = tensor.shape[map.transposed ? 2 : 1], columns = tensor.shape[map.transposed ? 1 : 2];
        const size_t down = map.transposed ? 1 : columns, across = map.transposed ? rows : 1;
        for (int c = 0; c < std::min(kWideColumns, columns - block.column); ++c) {
          const double* column = tensor.values.data() + (block.column + c) * across;
          for (int row = 0; row < rows; ++row) visit(first + row, c, column[row * down]);
        }
        first += source.channels;
      }
    };
    double largest[kWideColumns] = {}, gains[kWideColumns];
    for_each_weight([&](int, int c, double weight) { largest[c] = std::max(largest[c], std::abs(weight)); });
    WideColumns columns{};
    for (int c = 0; c < kWideColumns; ++c) {
      columns.scales[c] = power_below(largest[c] / kWeightTileGain);
      gains[c] = largest[c] == 0 ? 0 : 1.0 / columns.scales[c];
      for (const Map::Weight& bias : block.target->biases) {
        if (block.column + c < bias.tensor->shape[1]) columns.biases[c] += float(bias.tensor->values[block.column + c]);
      }
    }
    std::vector<WideSlice> slices(block.slices);
    for_each_weight([&](int row, int c, double weight) {
      set_weight(slices[row / kWideDepth].lines[row % kWideDepth / 32], row % 32, tensor_core_place(c),
                 weight * gains[c]);
    });
    char* to = static_cast<char*>(weights) + block.weights * sizeof(float);
    std::memcpy(to, &columns, sizeof columns);
    std::memcpy(to + sizeof columns, slices.data(), slices.size() * sizeof(WideSlice));
  }
}

size_t weighting_size(const FrameKernel& kernel) {
  size_t bytes = 0;
  for (const FrameBlock& block : kernel.blocks) bytes += block.channels / kPieceChannels * piece_bytes(block.order + 1);
  return 2 * bytes / sizeof(float);
}

void pack_weighting(const FrameKernel& kernel, const Program& program, void* weights) {
  const Columns columns = columns_of(*kernel.weighting, program);
  char* to = static_cast<char*>(weights);
  for (const bool backward : {false, true}) {
    for (const FrameBlock& block : kernel.blocks) {
      for (int c = 0; c < block.channels; c += kPieceChannels) to = pack_piece(columns, block, c, backward, to);
    }
  }
}

}  // namespace freshet
