#pragma once

#include "math/gate.hpp"
#include "model/operators/interface.hpp"

namespace freshet {

struct Gate : RowTraits {
  using Body = GatePart;
  static constexpr const char *kKind = "Gate", *kBody = "GatePart", *kHeader = "math/gate.hpp";

  struct Part {
    int gate, source;  // source is -1 for an activated scalar
    Activation activation;
    double scale;
  };
  std::vector<Part> parts;
  std::vector<bool> used;  // by block of the input

  explicit Gate(const Fields& fields) {
    const Blocks &sources = fields.input("input"), &targets = fields.output();
    used.resize(sources.size());
    for (const Fields& part : fields.list("parts", targets.size())) {
      const auto use = [&](const char* key) {
        const int block = part.index(key, sources.size());
        require(!used[block], "a gate uses a block twice");
        used[block] = true;
        return block;
      };
      const int gate = use("gate"), source = part.is_null("source") ? -1 : use("source");
      const Block& target = targets[parts.size()];
      require(sources[gate] == Block{target.channels, 0} && sources[source < 0 ? gate : source] == target,
              "a gate's blocks do not match");
      parts.push_back({gate, source, part.activation("activation"), part.number("scale")});
    }
  }

  void reference(const RowLayouts& layouts, const ReferenceRow* inputs, ReferenceRow out, bool backward) const {
    const ReferenceRow in = inputs[0];
    const std::vector<int> from = block_offsets(layouts.inputs[0]), to = block_offsets(layouts.output);
    for (size_t p = 0; p < parts.size(); ++p) {
      const Part& part = parts[p];
      for (int i = 0; i < to[p + 1] - to[p]; ++i) {
        const int gate = from[part.gate] + i % layouts.output[p].channels, target = to[p] + i;
        const Sloped<double> opening = activate(part.activation, in.value[gate]);
        const double gated = part.source < 0 ? 1 : in.value[from[part.source] + i];
        if (!backward) {
          out.value[target] = part.scale * opening.value * gated;
          continue;
        }
        in.adjoint[gate] += out.adjoint[target] * part.scale * opening.slope * gated;
        if (part.source >= 0) in.adjoint[from[part.source] + i] += out.adjoint[target] * part.scale * opening.value;
      }
    }
  }

  RowPlan<Body> plan(const RowLayouts& layouts) const {
    const std::vector<int> from = block_offsets(layouts.inputs[0]), to = block_offsets(layouts.output);
    RowPlan<Body> result;
    for (size_t p = 0; p < parts.size(); ++p) {
      const Part& part = parts[p];
      const Block& block = layouts.output[p];
      result.parts.push_back({from[part.gate], part.source < 0 ? -1 : from[part.source], to[p], block.channels,
                              block.components(), part.activation, part.scale});
    }
    for (size_t b = 0; b < used.size(); ++b) {
      const Block& block = layouts.inputs[0][b];
      if (!used[b]) result.parts.push_back({-1, from[b], -1, block.channels, block.components(), {}, 0});
    }
    return result;
  }
};

}  // namespace freshet
