#include "plan/plan_text.hpp"

#include <iomanip>
#include <set>

#include "plan/schedule.hpp"
#include "support/error.hpp"

namespace freshet {
namespace {

class PlanText {
 public:
  explicit PlanText(const Program& program) : program_(program), schedule_(make_schedule(program, {false, false}, 0)) {}

  std::string write(size_t entry_size) && {
    for (size_t p = 0; p < schedule_.passes.size(); ++p) {
      const Pass& pass = schedule_.passes[p];
      text_ += text("pass ", p + 1, "\n");
      note("clear", pass.cleared);
      note("fetch from other domains", pass.received);
      note("sum over each structure", pass.summed_adjoints);
      for (const Step& step : pass.steps) add(step);
      note("sum over each structure", pass.summed_values);
      note("return to other domains", pass.returned);
    }
    text_ += "buffers (vN is value N, dN its adjoint, and cN a value computed again)\n";
    for (const int id : used_) {
      const Buffer& buffer = schedule_.buffers[id];
      text_ += text("  ", std::left, std::setw(6), name(id), std::right, std::setw(7), buffer.stride, " wide, at ",
                    std::setw(7), buffer.offset, ", for ",
                    buffer.whole      ? "every atom"
                    : buffer.on_edges ? "a tile's edges"
                                      : "a tile's atoms",
                    "\n");
    }
    return text(text_, "bytes: ", entry_size * schedule_.whole_width, " for every atom, ",
                entry_size * schedule_.tile_width, " for an atom of a tile, ", entry_size * schedule_.edge_width,
                " for an edge of a tile\n");
  }

 private:
  std::string name(int buffer) const {
    const int copy = buffer - int(program_.widths.size());
    return copy >= 0 ? text("c", copy) : text(buffer % 2 ? "d" : "v", buffer / 2);
  }

  std::string names(const std::vector<int>& buffers) {
    std::string result;
    for (const int buffer : buffers) {
      if (buffer < 0) continue;
      used_.insert(buffer);
      result += " " + name(buffer);
    }
    return result;
  }

  void note(const char* action, const std::vector<int>& buffers) {
    if (!buffers.empty()) text_ += text("  (", action, ":", names(buffers), ")\n");
  }

  void add(const Step& step) {
    std::vector<int> reads, writes;
    for (const Operand& input : step.inputs) {
      reads.push_back(input.value);
      writes.push_back(input.adjoint);
    }
    (step.backward ? reads : writes).push_back(step.output.value);
    reads.push_back(step.output.adjoint);
    const Kernel& kernel = program_.kernels[step.kernel];
    const auto* map = std::get_if<Map>(&kernel);
    const std::string title = text(name_of(kernel), step.backward || (map && map->transposed) ? " adjoint" : "");
    const std::string operands = names(reads) + (names(writes).empty() ? "" : " ->" + names(writes));
    text_ += text("  ", std::left, std::setw(operands.empty() ? 0 : 18), title, operands, "\n");
  }

  const Program& program_;
  Schedule schedule_;
  std::set<int> used_;
  std::string text_;
};

}  // namespace

std::string plan_text(const Program& program, size_t entry_size) { return PlanText(program).write(entry_size); }

}  // namespace freshet
