"""Predicts weak scaling on GPUs from what one GPU can measure: a step with and without a halo, and the halo's bytes."""

import math
from dataclasses import dataclass

RANKS = (8, 64, 1024)

_RANKS_A_NODE = 8
_NVLINK = 150e9  # bytes/s from each GPU
_NETWORK = 20e9  # bytes/s from each GPU: four fifths of a 200 Gb/s link
_OFF_NODE = 0.75  # of the halo, with several nodes
_HIDING_SHARE = 0.3  # of an atom's time: the passes beside which rows travel
_FEWEST_ATOMS_TO_OVERLAP = 8192
_MESSAGES = 20  # a step, one after another: LAMMPS's twelve for positions and forces, and the exchanges of rows
_LATENCY = 20e-6  # s
_COUNT_VARIANCE = 0.05  # of the atoms in a domain, over their mean: a dense liquid's S(0)

ASSUMPTIONS = f"""\
- Each rank has a GPU of its own, and a cube of the same number of atoms, with other ranks on all sides.
- Its step takes as long as that of one rank which sends its own images, plus the transfers that are not hidden.
- In a node of {_RANKS_A_NODE} GPUs, each sends {_NVLINK / 1e9:g} GB/s. With more nodes, {_OFF_NODE:.0%} of the halo \
leaves at {_NETWORK / 1e9:g} GB/s a GPU.
- With overlap, transfers hide behind {_HIDING_SHARE:.0%} of the time of the atoms that are not exported.
- A step has {_MESSAGES} messages in a row and one reduction over all ranks, at {_LATENCY * 1e6:g} us a hop.
- All wait for the fullest rank. A rank's number of atoms has a variance of {_COUNT_VARIANCE:g} times its mean."""


@dataclass(frozen=True)
class Domain:
    atoms: int
    edge: float  # A
    reach: float  # A, the cutoff and the skin
    step_seconds: float
    seconds_with_images: float
    halo_bytes: float  # that it sends in a step with images

    def efficiency(self, ranks: int, overlap: bool = True) -> float:
        fullest = 1 + math.sqrt(2 * math.log(ranks) * _COUNT_VARIANCE / self.atoms)
        transfers = self.halo_bytes * (_OFF_NODE / _NETWORK if ranks > _RANKS_A_NODE else 1 / _NVLINK)
        interior = max(0, 1 - 2 * self.reach / self.edge) ** 3
        overlaps = overlap and self.atoms > _FEWEST_ATOMS_TO_OVERLAP
        hidden = overlaps * _HIDING_SHARE * interior * self.step_seconds
        latency = (_MESSAGES + 2 * math.log2(ranks)) * _LATENCY
        return self.step_seconds / (self.seconds_with_images * fullest + max(0, transfers - hidden) + latency)
