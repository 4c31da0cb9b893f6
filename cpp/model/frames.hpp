// The operators on values in the edges' frames, and the mixing of their experts.
// src/freshet/graph defines what each computes.
#pragma once

#include <memory>
#include <optional>

#include "model/values.hpp"

namespace freshet {

struct Gaussians {
  int output;
  Tensor centres;
  double sharpness;
};

struct AddElements {
  int output, input;
  Tensor receivers, senders;
};

struct Rotate {
  int output, input, weights;
};

class ExpertMatrices;

struct So2Linear {
  // For one mixture, by order. The imaginary part of order 0 is empty.
  struct Matrices {
    std::vector<Tensor> real, imaginary;
  };
  int output, input;
  std::vector<std::shared_ptr<const ExpertMatrices>> real, imaginary;  // from order 0 on, and from order 1 on
  std::optional<Tensor> bias;

  Matrices merged(const std::vector<double>& mixture) const;
};

struct FrameSum {
  int output, input;
  double power;
};

struct Routing {
  Tensor elements;
  double extra_atoms;
  std::optional<Tensor> state;
  std::vector<Tensor> layers, biases;
  double floor;

  int experts() const { return biases.back().shape[0]; }
  // From the number of atoms of each of the model's elements, and the value of the charge and spin if it is read.
  std::vector<double> mixture(const std::vector<double>& counts, const double* state_row) const;
};

int highest_degree(const Blocks& blocks);

// Where each block's channels start among those of the blocks that have this order, and then the number of those.
std::vector<int> order_offsets(const Blocks& blocks, int order);

// The table that write_wigner_matrices reads, for matrices up to this degree.
std::vector<double> circle_points(int degree);

}  // namespace freshet
