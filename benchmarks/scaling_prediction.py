"""Predicts weak scaling from what one machine can measure: a rank's time for a step, and the bytes for a halo atom."""

import math
from dataclasses import dataclass

RANKS = (8, 64, 256, 1024)

_RANKS_A_NODE = 8
_BUS = 20e9  # bytes/s between a GPU and its host
_HOST_COPY = 8e9  # bytes/s to pack, to unpack, or to pass a message within a node
_NETWORK = 12.5e9  # bytes/s for each rank
_MESSAGES = 100  # a step: six for each exchange of positions, forces, or a piece of the features or adjoints
_LATENCY = 5e-6  # s
_COUNT_VARIANCE = 0.05  # of the atoms in a domain, over their mean: a dense liquid's S(0)

ASSUMPTIONS = f"""\
- Each rank has a device of its own, and a cube of the same number of atoms. Its halo is one cutoff and skin thick.
- Nothing overlaps. Each halo byte is packed and unpacked at {_HOST_COPY / 1e9:g} GB/s.
- On GPUs, it also crosses two buses at {_BUS / 1e9:g} GB/s.
- It travels at {_HOST_COPY / 1e9:g} GB/s within a node of {_RANKS_A_NODE} ranks.
- With more nodes, it also crosses the network at {_NETWORK / 1e9:g} GB/s a rank.
- A step has {_MESSAGES} messages and one reduction over all ranks, at {_LATENCY * 1e6:g} us a hop.
- All wait for the fullest rank. A rank's number of atoms has a variance of {_COUNT_VARIANCE:g} times its mean."""


@dataclass(frozen=True)
class Domain:
    atoms: int
    edge: float  # A
    reach: float  # A, the cutoff and the skin
    step_seconds: float
    bytes_a_halo_atom: float  # a step, features and adjoints together
    on_gpu: bool

    @property
    def halo_bytes(self) -> float:
        """What one rank sends in a step when it has neighbours on all sides."""
        faces, edges = 6 * self.edge**2 * self.reach, 3 * math.pi * self.edge * self.reach**2
        corners = 4 / 3 * math.pi * self.reach**3
        return (faces + edges + corners) / self.edge**3 * self.atoms * self.bytes_a_halo_atom

    def efficiency(self, ranks: int) -> float:
        fullest = 1 + math.sqrt(2 * math.log(ranks) * _COUNT_VARIANCE / self.atoms)
        seconds_a_byte = 3 / _HOST_COPY + 2 * self.on_gpu / _BUS + (ranks > _RANKS_A_NODE) / _NETWORK
        latency = (_MESSAGES + 2 * math.log2(ranks)) * _LATENCY
        return self.step_seconds / (self.step_seconds * fullest + self.halo_bytes * seconds_a_byte + latency)
