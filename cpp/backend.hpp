#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "interrupt.hpp"
#include "model/model.hpp"
#include "neighbours/geometry.hpp"

namespace freshet {

// Back ends number the atoms by rising species. A species is an index into `elements`.
struct Composition {
  std::vector<int> elements;  // indices into the model's elements; may hold some that no atom has
  std::vector<int> species;   // of each atom
};

// Arrives zeroed. `virials` is empty unless it is wanted, and `energies` is without the elements' offsets.
struct Output {
  std::vector<double> energies, forces, virials;
  std::array<double, 6> virial;
};

// Thrown by back ends; the engine reports them with the user's atom numbers.
struct Overlap {
  int first, second;
};
struct Crowding {
  int atom;
};

// Calls come in the order below, from any of the three on, and from the first again after a failure.
// There is at least one atom.
class Backend {
 public:
  virtual ~Backend() = default;

  // `composition` stays valid until the next such call.
  virtual void set_atoms(const Composition& composition) = 0;
  virtual void build_list(const Geometry& geometry, const Interrupt& interrupt) = 0;
  virtual void evaluate(const Geometry& geometry, Output& output, const Interrupt& interrupt) = 0;

  // Frees the arrays that grow with the atoms.
  virtual void release() = 0;
  virtual std::string description() const = 0;
  virtual int threads() const { return 1; }
  virtual size_t memory() const = 0;
};

// The model must outlive the back end.
std::unique_ptr<Backend> make_reference_backend(const Model& model);
std::unique_ptr<Backend> make_cpu_backend(const Model& model, const freshet_options& options);
std::unique_ptr<Backend> make_cuda_backend(const Model& model, const freshet_options& options);

}  // namespace freshet
