#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/composition.hpp"
#include "model/model.hpp"
#include "neighbours/geometry.hpp"
#include "support/interrupt.hpp"

namespace freshet {

// See freshet_exchange.
using Exchange = std::function<void(freshet_direction direction, void* rows, int width)>;

struct Request {
  Interrupt interrupt;
  const double* seeds;  // if set, the forces are those of the owned atoms' energy components times these
  Exchange exchange;    // empty if there is no other domain
  AllGather gather{};   // likewise
};

struct Motion;

// Molecular dynamics in a device's own memory, for the atoms that its back end holds. Motion's arrays are the host's.
class Resident {
 public:
  // The forces are the mean with the committee's, which has just followed this back end's evaluation.
  virtual void load(const Motion& motion, const std::vector<Resident*>& committee) = 0;
  // Builds the list at the next positions.
  virtual void relist(const std::vector<Grid>& grids) = 0;
  // A force call and take_step(), from once to `steps` times, but not again once a replica needs the host. Of the
  // host's arrays, it updates only the replicas.
  virtual void step(const Motion& motion, Offset until, int steps, const Interrupt& interrupt) = 0;
  virtual void store(const Motion& motion) = 0;

 protected:
  ~Resident() = default;
};

// Calls come in the order below, from any of the three on, and from the first again after a failure.
// There is at least one owned atom.
class Backend {
 public:
  virtual ~Backend() = default;

  // `composition` stays valid until the next such call. This is where new elements and pairs get their weights.
  virtual void set_atoms(const Composition& composition, const Interrupt& interrupt) = 0;
  virtual void build_list(const Geometry& geometry, const Interrupt& interrupt) = 0;
  // In place of build_list(). `owner` is a back end of the same kind, precision and device, with the same points and
  // no shorter a cutoff. Its list is read until the next set_atoms().
  virtual void borrow_list(const Backend& owner) = 0;
  virtual void evaluate(const Geometry& geometry, const Request& request, Output& output) = 0;
  // The owned atoms' rows of one of the model's outputs, from the latest force call.
  virtual void read_output(const NamedOutput& output, double* rows) = 0;

  // Whether set_atoms() would now give the same atoms faster weights.
  virtual bool tables_are_due() const { return false; }
  // Frees the arrays that grow with the atoms.
  virtual void release() = 0;
  virtual std::string description() const = 0;
  virtual int threads() const { return 1; }
  virtual size_t memory() const = 0;
  // With more in one call, an atom costs no less.
  virtual int atoms_to_fill() const { return 512 * threads(); }
  virtual Resident* resident() { return nullptr; }
};

// The model must outlive the back end.
std::unique_ptr<Backend> make_reference_backend(const Model& model);
std::unique_ptr<Backend> make_cpu_backend(const Model& model, const freshet_options& options);
std::unique_ptr<Backend> make_cuda_backend(const Model& model, const freshet_options& options);

}  // namespace freshet
