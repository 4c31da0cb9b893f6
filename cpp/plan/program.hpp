// A model as the fast back ends run it: channels padded, paths grouped, and each operator cut into steps.
// A program holds no weights and does not depend on the elements in use. It points into its model.
#pragma once

#include <variant>
#include <vector>

#include "math/copy_row.hpp"
#include "math/edge_values.hpp"
#include "math/frame_moments.hpp"
#include "math/normed_layer.hpp"
#include "model/model.hpp"

namespace freshet {

// What a back end's kernels want.
struct Machine {
  int panel;                     // channels are padded to a multiple of this
  bool one_kind_per_group;       // a group's paths must need the same moments of the same harmonics
  int group_moments;             // a group takes no more paths once it has this many moments
  bool tensor_cores = false;     // maps may be tiled
  bool fuses_divisions = false;  // see fusion.hpp
  bool wide_maps = false;        // see wide_maps.hpp; it also runs radial networks as one step
};

// A linear map from one value to another. Its weights are the shared ones, then each species' own.
struct Map {
  struct Weight {
    const Tensor* tensor;
    size_t offset;
    bool per_species;
  };
  struct Source {
    int offset, channels;
    Weight matrix;  // [panel][source's channel][channel in the panel], or if `tiled` as in weight_tiles.hpp
  };
  struct Target {
    int offset, channels, components;
    std::vector<Source> sources;
    std::vector<Weight> biases;
  };
  std::vector<Target> targets;
  bool transposed = false, on_edges = false, tiled = false;
  bool wide = false;     // its weights are those of wide_maps.hpp
  int input_scales = 0;  // if so, where a row of the input has its scales
  size_t shared_size = 0, species_size = 0;
  const So2Linear* so2 = nullptr;  // if set, the weights are those of so2_weights.hpp
  const FrameSum* sum = nullptr;   // if set too, it maps the moments of math/frame_moments.hpp to this one's output

  Weight reserve(const Tensor& tensor, size_t size) {
    const bool per_species = tensor.shape[0] > 1;
    size_t& used = per_species ? species_size : shared_size;
    used += size;
    return {&tensor, used - size, per_species};
  }

  size_t locate(const Weight& weight, int species) const {
    return weight.offset + (weight.per_species ? shared_size + species * species_size : 0);
  }
};

struct Convolution {
  struct Coupling {
    int moment, component;  // moment = the feature's component * harmonics + the harmonic's
    double factor;
  };
  struct Path {
    int index, output_offset, output_components, edge_degree;
    std::vector<Coupling> couplings;
    std::vector<bool> needed;  // by moment
    bool diagonal;             // only moments (a, a) are needed

    int moments() const;
  };
  // Paths that read the same block. Their weights lie side by side in the table.
  struct Group {
    int input_offset, channels, input_degree, first_column;
    std::vector<Path> paths;

    int columns() const { return channels * int(paths.size()); }
  };
  const Convolve* op;
  std::vector<Group> groups;
  int edge_degree = 0, columns = 0, input_width;
  const Linear* embedding;  // if set, the input depends on the element alone and is read from the weights
};

// Terms with the same factors but the last share their product. Weights are [species][panel][term][channel].
struct Polynomial {
  struct Sum {
    int target;
    std::vector<int> last_factors;
  };
  struct Product {
    std::vector<int> factors;
    std::vector<Sum> sums;
  };
  const Contract* op;
  std::vector<Product> products;
  std::vector<int> terms;  // the model's term for each of the last factors, in order
  int channels, inputs, outputs;
  std::optional<NormaliseRow> division{};  // of the first input by the second, which comes first
};

template <class Kinds>
struct PartsOf;
template <class... Kinds>
struct PartsOf<std::variant<Kinds...>> {
  using Type = std::variant<std::vector<typename Kinds::Body>...>;
};

// A row operator's plan. `body` and `header` name its arithmetic in the GPU's source.
struct RowKernel {
  const char *kind, *body, *header;
  bool adjoint_reads_output;
  PartsOf<RowKinds>::Type parts;
  std::vector<double> weights;
  bool on_edges = false;
};

// Every atom holds a copy of its structure's values, so that they need no kernels or buffers of their own. A broadcast
// is then a plain copy. With `sums`, each structure's rows are replaced by their sum after the pass, and so are the
// rows of the adjoint before the backward pass. A Coulomb sum replaces its rows in the same way.
struct Copy : CopyRow {
  bool sums;
};

struct PairSum {
  const Density* density;  // one of the two is set
  const Repulsion* repulsion;
  int adjoint_parts = 1;  // the first entries of its adjoint's row, which add up to the adjoint
};

// Starts the backward sweep by writing the energy's adjoint.
struct Seed {
  int components;  // each has a panel
};

// A kernel whose table is the pair basis times a matrix, which has `blocks` groups of columns, or is null.
template <class Arithmetic>
struct Tabulated : Arithmetic {
  const Tensor* matrix;
  int blocks;
};

// A step on values in the edges' frames, other than a map. The first two kinds stand for no operator: `list` gives
// every edge a row, and `frames` writes the Wigner matrices and the envelope, which the last three read as a last
// input. `normed_layer`, `network` and `moments` stand for several: see frame_fusion.hpp.
struct FrameKernel {
  enum class Kind { list, frames, gaussians, add_elements, normed_layer, network, rotate, sum, moments };
  Kind kind;
  int channels = 0;  // for `rotate`, the width of the atoms' rows
  int degree = 0;
  double cutoff = 0, power = 0, sharpness = 0;
  std::vector<FrameBlock> blocks{};
  std::vector<double> weights{};
  const AddElements* elements = nullptr;
  std::vector<NormedLayer> layers{};
  std::vector<const Tensor*> matrices{};  // of a network's layers
  const Linear* weighting = nullptr;  // if set, a rotation's second input is a network, which this maps to its weights
  std::vector<MomentBlock> moments{};
  int scales[2] = {};  // of what it writes forward and backward, if that is split for a wide map
};

using Kernel = std::variant<Map, Convolution, Polynomial, RowKernel, PairSum, Seed, EdgeSetup, Tabulated<Activating>,
                            Gathering, Tabulated<Projection>, Copy, FrameKernel>;

// The buffers of a value and of its adjoint. One that the step does not touch is -1.
struct Operand {
  int value = -1, adjoint = -1;
  bool accumulate = false;  // the step adds to what it writes of these, in place of setting it
};

// Forward, a step writes its output's value. Backward, it writes its inputs' adjoints.
// A map's adjoint is another map, which runs forward from one adjoint to another.
struct Step {
  int kernel;
  bool backward = false;
  std::vector<Operand> inputs{};
  Operand output{};
  bool on_edges = false;  // it reads or writes a value of edges
};

// Steps that run on any tile of atoms by itself. A stage ends where data crosses tiles: at a neighbour's value, or at a
// sum over the structure. A value of edges never leaves its stage; a later one computes its own copy.
struct Stage {
  std::vector<Step> forward, backward;
};

// A value's row without its padding, as domains exchange it: they may run on different machines.
struct Packing {
  std::vector<int> columns;  // for each entry of the padded row, or -1
  int width = 0;

  template <class T>
  void pack(const T* row, double* packed) const {
    for (size_t i = 0; i < columns.size(); ++i) {
      if (columns[i] >= 0) packed[columns[i]] = row[i];
    }
  }

  // Replaces a padded row by its sum over all domains.
  template <class T, class Gatherer>
  void sum_over_domains(T* row, const Gatherer& gather) const {
    std::vector<double> packed(width);
    pack(row, packed.data());
    const auto all = gather(packed.data(), packed.size());
    packed.assign(width, 0);
    for (size_t i = 0; i < all.count; ++i) packed[i % width] += all.values[i];
    for (size_t i = 0; i < columns.size(); ++i) row[i] = columns[i] < 0 ? 0 : T(packed[columns[i]]);
  }
};

struct Program {
  const Model* model;
  int panel;
  std::vector<Kernel> kernels;
  std::vector<Stage> stages;
  // Buffer 2 v is value v, and 2 v + 1 its adjoint. The model's values come first, and then the stages' own copies.
  std::vector<int> widths;        // of buffers
  std::vector<bool> on_edges;     // by value
  int energy = -1;                // a buffer, if the model has an energy
  std::vector<int> outputs;       // the buffers of the energy and the named outputs
  int edge_setup = -1;            // a kernel, if there are values of edges
  std::vector<Packing> packings;  // of the model's values

  bool has_edge_values() const { return edge_setup >= 0; }
};

const char* name_of(const Kernel& kernel);
bool reads_edges(const Kernel& kernel);
bool sums_over_structures(const Kernel& kernel);
// Whether it reads the senders' rows of its first input, and adds to those of that one's adjoint.
bool reads_senders(const Kernel& kernel);

// Null unless exactly one forward step reads the buffer, as its input number `input`, and no caller does.
const Step* only_reader(const Program& program, int buffer, size_t input = 0);

Blocks padded(Blocks blocks, int panel);

Program lower(const Model& model, const Machine& machine);

}  // namespace freshet
