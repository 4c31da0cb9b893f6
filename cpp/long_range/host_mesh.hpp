#pragma once

#include <type_traits>

#include "math/coulomb_sites.hpp"
#include "support/host_memory.hpp"
#include "support/thread_pool.hpp"

namespace freshet {

// Calls visit() with the degree as a constant.
template <class Visit>
void with_degree(int degree, Visit visit) {
  static_assert(kMaxMultipole == 2);
  if (degree == 0) visit(std::integral_constant<int, 0>());
  if (degree == 1) visit(std::integral_constant<int, 1>());
  if (degree == 2) visit(std::integral_constant<int, 2>());
}

// Finds the fields at one structure's own sites by a mesh, and adds the waves' virial.
class HostMesh {
 public:
  void run(const CoulombWork& work, int structure, bool float64, bool wide, ThreadPool& pool,
           const Interrupt& interrupt, double* virial);
  size_t memory() const { return bytes_of(storage_); }

 private:
  AlignedVector<char> storage_;
};

}  // namespace freshet
