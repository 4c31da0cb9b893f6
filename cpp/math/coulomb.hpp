#pragma once

namespace freshet {

constexpr int kMaxMultipole = 2;

// The settings of a Coulomb operator. src/freshet/graph defines them.
struct Coulomb {
  int degree, channels;
  double width, wave_cutoff;
  double self_terms[kMaxMultipole + 1];
  bool corrects_slabs;
  bool point_charges;
  double step, softening;  // of the point charges
};

}  // namespace freshet
