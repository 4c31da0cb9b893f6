// Finds a few basis functions whose combinations are a convolution's radial weights, within a float32 table's error.
#pragma once

#include "plan/radial_functions.hpp"

namespace freshet {

// From `start` to the start of the piece before it, the weights are taken along these orthonormal axes only.
struct Piece {
  double start;
  Tensor axes;     // [function, coordinate]
  double largest;  // of the weights' norms and their slopes'
};

// From the cutoff inwards. The last one starts at 0.
using Pieces = std::vector<Piece>;

// Coordinates are in an orthonormal basis of all weights that the radial network can give.
class LowRankFit {
 public:
  explicit LowRankFit(RadialFunctions functions);

  // A pair's hidden functions as a spline, and exact samples at and between its knots.
  struct Profile {
    RadialPair pair;
    Spline spline;
    std::vector<double> distances, sizes;
    Tensor samples;  // two rows of coordinates for each distance, in units that make the tolerance the same for all
  };

  const RadialFunctions& functions() const { return functions_; }
  Profile profile(const RadialPair& pair, const Poll& poll) const;

  // One piece for all distances, with as few functions as will do.
  Piece whole_range(const Profile& profile) const;
  // The widest pieces of kPieceRank functions that tensor cores can multiply, or none if the search fails.
  Pieces pieces(const Profile& profile, const Poll& poll) const;
  // The same for all pairs whose Agnesi lengths are in this range.
  Pieces pieces(double shortest, double longest, const Poll& poll) const;
  // Whether those pieces hold this pair within the tolerance.
  bool holds(const Pieces& pieces, const Profile& profile, const Poll& poll) const;

  // The pair's basis functions as one spline, which jumps where a piece starts. It has two rows for each knot, as
  // math/stepped_spline.hpp reads them.
  Spline basis(const Pieces& pieces, const Profile& profile) const;
  // [function, the table's column]. Each column is yet to be multiplied by its scale.
  Tensor matrix(const Piece& piece) const;
  const std::vector<double>& scales() const { return scales_; }

 private:
  void sample(Profile& profile, const Poll& poll) const;
  Pieces search(const std::vector<Profile>& profiles, double tolerance, const Poll& poll) const;

  RadialFunctions functions_;
  std::vector<double> scales_;
  Tensor to_columns_, from_hidden_;  // their product is the network's last layer
};

}  // namespace freshet
