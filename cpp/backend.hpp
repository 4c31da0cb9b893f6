#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "interrupt.hpp"
#include "model/model.hpp"
#include "neighbours/geometry.hpp"

namespace freshet {

// Back ends number the points thus: the owned atoms by rising species, then the imports, then the other ghosts.
// The first two kinds have rows of features. A whole structure has owned atoms only.
struct Composition {
  int owned = 0, rows = 0;
  bool is_domain = false;
  std::vector<int> elements;   // indices into the model's elements; may hold some that no atom has
  std::vector<int> species;    // of each point, as an index into `elements`
  std::vector<int> originals;  // the row of each point's atom
  std::vector<int> exports;
};

// See freshet_exchange.
using Exchange = std::function<void(freshet_direction direction, void* rows, int width)>;

struct Request {
  Interrupt interrupt;
  const double* seeds;  // if set, the forces are those of the owned atoms' energies times these
  Exchange exchange;    // empty if there is no other domain
};

// Arrives zeroed. `energies` has the owned atoms, without their elements' offsets. `forces` has the rows, and so does
// `virials` if it is wanted.
struct Output {
  std::vector<double> energies, forces, virials;
  std::array<double, 6> virial;
};

// Thrown by back ends; the evaluator reports them with the user's atom numbers.
struct Overlap {
  int first, second;
};
struct Crowding {
  int atom;
};
struct Shortage {
  size_t needed, available;
  double share_that_fits;
};

// Calls come in the order below, from any of the three on, and from the first again after a failure.
// There is at least one owned atom.
class Backend {
 public:
  virtual ~Backend() = default;

  // `composition` stays valid until the next such call.
  virtual void set_atoms(const Composition& composition) = 0;
  virtual void build_list(const Geometry& geometry, const Interrupt& interrupt) = 0;
  virtual void evaluate(const Geometry& geometry, const Request& request, Output& output) = 0;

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
