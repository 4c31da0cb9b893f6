#pragma once

#include "backends/backend.hpp"
#include "math/dispersion.hpp"

namespace freshet {

// D3's passes one at a time, so that domains can exchange values between them. The atoms are a composition's rows, of
// one structure, and the owned ones sum their pairs. There is at least one of those.
class DispersionPasses {
 public:
  // How far an atom may move, in Angstrom and on top of the cell's deformation, before set_atoms() is due again.
  static constexpr double kMostMoved = 2;

  virtual ~DispersionPasses() = default;

  // The positions are wrapped into the grid's cell. `composition` stays valid until the next such call.
  virtual void set_atoms(const Composition& composition, const Grid& grid, const double* positions) = 0;
  // Starts an evaluation, with all sums at zero.
  virtual void move(const Cell& cell, const double* positions) = 0;
  // `values` has an entry for each atom. A pass reads all of them, and writes the owned atoms':
  //   coordination: writes the coordination numbers.
  //   energy:       reads those, and writes the energy's slopes by them.
  //   chain:        reads such slopes.
  //   moment:       uses the last energy pass's coordination numbers.
  virtual void run(PairPass pass, double* values) = 0;
  // Sets the owned atoms' energies, forces and virials to what the passes have summed, and starts again from zero.
  virtual void take_sums(Output& sums) = 0;
  virtual size_t memory() const = 0;
};

// The tables must outlive it.
std::unique_ptr<DispersionPasses> make_cuda_dispersion(const Dispersion& tables, const freshet_options& options);

}  // namespace freshet
