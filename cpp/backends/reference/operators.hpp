// The operators and their adjoints as plain float64 loops, with the exact radial networks.
// They define what is right; speed is no aim.
#pragma once

#include "long_range/host_sums.hpp"
#include "math/edge.hpp"
#include "model/composition.hpp"
#include "model/radial.hpp"
#include "support/interrupt.hpp"

namespace freshet::reference {

struct Link {
  int receiver, sender;
  Edge<double> edge, adjoint;
};

// One evaluation of a model. `elements` holds each atom's index into the model's elements. Only the first `atoms` get
// values, which must include the senders if the model has a convolution. They are the composition's from `first` on.
class Evaluation {
 public:
  Evaluation(const Model& model, const Composition& composition, std::vector<int> elements, int first, int atoms,
             std::vector<Link>& links, const Interrupt& interrupt);

  // Writes the atoms' energies, and their rows of each of the model's outputs. Adds to the links' adjoints.
  void run(const double* seeds, HostCoulomb& coulomb, Output& output, std::vector<std::vector<double>>& named);

 private:
  enum class Sweep { forward, backward };

  // A component of a value of one atom or link, and its adjoint, by channel.
  using Channels = ReferenceRow;
  Channels at(int value, int atom, int block, int component = 0);

  void apply(const Linear& op, Sweep sweep);
  void apply(const Convolve& op, Sweep sweep);
  void apply(const Contract& op, Sweep sweep);
  void apply(const Density& op, Sweep sweep);
  void apply(const RowOperator& op, Sweep sweep);
  void apply(const Repulsion& op, Sweep sweep);
  void apply(const EdgeLayer& op, Sweep sweep);
  void apply(const Gather& op, Sweep sweep);
  void apply(const Project& op, Sweep sweep);
  void apply(const Transfer& op, Sweep sweep);
  void apply_coulomb(const Transfer& op, Sweep sweep);
  void apply(const ChargeAndSpin& op, Sweep sweep);
  void apply(const Gaussians& op, Sweep sweep);
  void apply(const AddElements& op, Sweep sweep);
  void apply(const Rotate& op, Sweep sweep);
  void apply(const So2Linear& op, Sweep sweep);
  void apply(const FrameSum& op, Sweep sweep);
  int rows_of(int value) const;
  int structure_of(int atom) const { return composition_.structure_of[first_ + atom]; }
  // Calls visit(index, link, the pair basis) for the links within their pair's cutoff.
  template <class Visit>
  void for_each_pair(Visit visit);
  void add_pair_term(int output, Link& link, Sloped<double> term, Sweep sweep);

  const Model& model_;
  const Composition& composition_;
  std::vector<int> elements_;
  int first_, atoms_;
  std::vector<Link>& links_;
  const Interrupt& interrupt_;
  HostCoulomb* coulomb_ = nullptr;
  Output* output_ = nullptr;
  std::vector<Jet> pair_bases_;  // of each link; empty beyond its pair's cutoff
  std::vector<std::vector<int>> offsets_;
  std::vector<std::vector<double>> values_, adjoints_;
};

}  // namespace freshet::reference
