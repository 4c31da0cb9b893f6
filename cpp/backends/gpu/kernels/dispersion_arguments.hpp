// What the host and the GPU's D3 kernels must agree on.
#pragma once

#include "backends/gpu/kernels/arguments.hpp"
#include "math/dispersion.hpp"

namespace freshet::cuda {

// The atoms of one element and structure are "sites" with consecutive numbers. Up to kFan sites that lie close together
// make a patch, and up to kFan patches a region.
constexpr int kFan = kWarp;

struct Bounds {
  double middle[3], half[3];
};

struct ElementSites {
  int element, first_site, sites, first_patch, first_region;

  FRESHET_INLINE int patches() const { return (sites + kFan - 1) / kFan; }
  FRESHET_INLINE int regions() const { return (patches() + kFan - 1) / kFan; }
};

// Up to kWarp atoms of any elements that lie close together. They share a block, and its search.
struct Cluster {
  int first, count;  // in FarSearch::clustered
  int structure, periodic[3];
  int first_element, elements;  // in FarSearch::elements
};

struct FarSearch {
  Offset sites;
  const int* atoms;      // of each site
  const int* clustered;  // sites
  const Cluster* clusters;
  const ElementSites* elements;
  const int* element_of_region;
  const Cell* cells;
  double overhang;    // how far an atom can be outside its cell
  double* positions;  // [3][site]
  Bounds *patches, *regions;
};

template <class T>
struct DispersionWork {
  FarSearch search;
  const int* element_of_site;
  int elements;  // in the tables
  const ElementPair<T>* pairs;
  const T* c6;
  const double* references;
  T *shares, *share_slopes;  // [kShares][site]
  T* by_coordination;
  Sums sums;
  double* values;  // of each atom, if the host takes the passes one at a time; see DispersionPasses::run
};

}  // namespace freshet::cuda
