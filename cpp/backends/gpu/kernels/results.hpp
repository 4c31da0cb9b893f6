// Turns the edges' adjoints into forces and virials.
#pragma once

#include "backends/gpu/kernels/blocks/dependent_launch.hpp"
#include "backends/gpu/kernels/blocks/warp.hpp"

namespace freshet::cuda {

// Warps that differ in blockIdx.y share a receiver's edges. In the deterministic variant, the host sums the atoms'
// virials for the totals.
extern "C" __global__ void collect_forces(const Operands<Real> operands, const int* structure_of, const Sums sums) {
  follow_previous_kernel();
  double *forces = sums.forces, *virials = sums.virials;
  const int receiver = own_atom(operands);
  if (receiver < 0) return;
  const auto add = [&](double* address, double value) {
    if constexpr (kDeterministic) {
      add_exactly(address, sums.fine_parts, value);
    } else {
      atomicAdd(address, value);
    }
  };
  const Edges<Real>& edges = operands.edges;
  double force[3] = {}, virial[6] = {};
  const Offset start = edges.starts[receiver] + blockIdx.y * kWarp,
               end = edges.starts[receiver] + edges.counts[receiver];
  if (start >= end) return;
  for (Offset e = start + lane(); e < end; e += gridDim.y * kWarp) {
    const EdgeForce edge(Edge<Real>(edges.vectors[e]), Edge<Real>(edges.adjoints[e]));
    const Offset sender = edges.senders[e];
    for (int a = 0; a < 3; ++a) {
      force[a] += edge.force[a];
      add(forces + 3 * sender + a, -edge.force[a]);
    }
    for (int v = 0; v < 6; ++v) {
      virial[v] += edge.virial[v];
      if (virials) add(virials + 6 * sender + v, edge.virial[v] / 2);
    }
  }
  for (int a = 0; a < 3; ++a) force[a] = warp_sum(force[a]);
  for (int v = 0; v < 6; ++v) virial[v] = warp_sum(virial[v]);
  if (lane() != 0) return;
  for (int a = 0; a < 3; ++a) add(forces + 3 * Offset(receiver) + a, force[a]);
  const Offset copy = Offset(structure_of[receiver]) * sums.virial_copies + receiver % sums.virial_copies;
  for (int v = 0; v < 6; ++v) {
    if (!kDeterministic) atomicAdd(sums.total_virials + 6 * copy + v, virial[v]);
    if (virials) add(virials + 6 * Offset(receiver) + v, virial[v] / 2);
  }
}

extern "C" __global__ void collect_energies(int atoms, const Rows<Real> site_energies, double* energies) {
  follow_previous_kernel();
  const int atom = blockIdx.x * kBlockThreads + threadIdx.x;
  if (atom < atoms) energies[atom] = *site_energies[atom];
}

extern "C" __global__ void settle_exact_sums(int count, const Rows<double> sums, const Rows<Real> adjoints) {
  const int atom = warp_in_grid();
  for (int i = lane(); atom < count && i < adjoints.stride; i += kWarp) {
    adjoints[atom][i] += Real(sums[atom][i] + sums[atom][adjoints.stride + i]);
  }
}

}  // namespace freshet::cuda
