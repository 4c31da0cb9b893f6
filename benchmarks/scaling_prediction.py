"""Predicts weak scaling on GPUs from what one GPU can measure: a step with and without a halo, and the halo's bytes."""

import math
from dataclasses import dataclass

from freshet.models.loaded import LoadedModel

RANKS = (8, 64, 1024)
NETWORKS = (400, 200, 100)  # Gb/s for each GPU

_RANKS_A_NODE = 8
_NVLINK = 150e9  # bytes/s from each GPU
_NETWORK_USE = 0.8  # of a link's rate
_OFF_NODE = 0.75  # of the halo, with several nodes
# Of the interior's time, what runs beside one exchange of features, and one of adjoints. On an H200 it is 8% and 15%
# with MACE medium, and on average 6% and 11% with SevenNet-0.
_HIDING_SHARES = (0.05, 0.10)
_FEWEST_ATOMS_TO_OVERLAP = 8192
_LAMMPS_MESSAGES = 12  # a step, one after another, for positions and forces
_LATENCY = 10e-6  # s
_COUNT_VARIANCE = 0.05  # of the atoms in a domain, over their mean: a dense liquid's S(0)

ASSUMPTIONS = f"""\
- Each rank has a GPU of its own, and a cube of the same number of atoms, with other ranks on all sides.
- Its step takes as long as that of one rank which sends its own images, plus the transfers that are not hidden.
- In a node of {_RANKS_A_NODE} GPUs, each sends {_NVLINK / 1e9:g} GB/s.
- With more nodes, {_OFF_NODE:.0%} of the halo crosses the network, at {_NETWORK_USE:.0%} of its rate.
- An exchange hides behind {_HIDING_SHARES[0]:.0%} (forward) or {_HIDING_SHARES[1]:.0%} of the interior's time.
- It, LAMMPS's {_LAMMPS_MESSAGES} messages and each hop of one reduction take {_LATENCY * 1e6:g} us more.
- All wait for the fullest rank. A rank's number of atoms has a variance of {_COUNT_VARIANCE:g} times its mean."""


def count_exchanges(model: LoadedModel) -> int:
    """Of features, in a step. There are as many of adjoints."""
    return model.core.plan("cuda").count("fetch from other domains")


@dataclass(frozen=True)
class Domain:
    atoms: int
    edge: float  # A
    reach: float  # A, the cutoff and the skin
    exchanges: int
    step_seconds: float
    seconds_with_images: float
    halo_bytes: float  # that it sends in a step with images

    def efficiency(self, ranks: int, network: float) -> float:
        """`network` is in Gb/s for each GPU."""
        fullest = 1 + math.sqrt(2 * math.log(ranks) * _COUNT_VARIANCE / self.atoms)
        rate = _NVLINK if ranks <= _RANKS_A_NODE else _NETWORK_USE * network * 1e9 / 8 / _OFF_NODE
        interior = max(0, 1 - 2 * self.reach / self.edge) ** 3 if self.atoms > _FEWEST_ATOMS_TO_OVERLAP else 0
        each_way = self.halo_bytes / 2 / rate
        exposed = sum(
            max(0, each_way - self.exchanges * share * interior * self.step_seconds) for share in _HIDING_SHARES
        )
        latency = (_LAMMPS_MESSAGES + 2 * self.exchanges + 2 * math.log2(ranks)) * _LATENCY
        return self.step_seconds / (self.seconds_with_images * fullest + exposed + latency)
