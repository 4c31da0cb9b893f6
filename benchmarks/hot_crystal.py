"""The benchmarks' structure: cubic SrTiO3 whose atoms move as in hot MD, along paths that no engine's forces change."""

import time
from collections.abc import Callable

import numpy as np
from ase import Atoms, units

_LATTICE = 3.905  # A
_RATTLE = 0.1  # A, the standard deviation of each coordinate
_TEMPERATURE = 1000.0  # K
_SITES = [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)]


def _cells_along_an_edge(atoms: int) -> int:
    return max(1, round(float(np.cbrt(atoms / len(_SITES)))))


def nearest_size(atoms: int) -> int:
    """The number of atoms in the cubic supercell that is closest to `atoms`."""
    return len(_SITES) * _cells_along_an_edge(atoms) ** 3


def strontium_titanate(atoms: int) -> Atoms:
    cell = Atoms("SrTiO3", scaled_positions=_SITES, cell=[_LATTICE] * 3, pbc=True)
    supercell: Atoms = cell.repeat(_cells_along_an_edge(atoms))
    return supercell


class HotCrystal:
    """Each atom is a harmonic oscillator with thermal velocities, so neighbour lists expire as often as in MD."""

    def __init__(self, sites: int | Atoms) -> None:
        """`sites` is a structure at rest, or the size of one of SrTiO3."""
        self.atoms: Atoms = strontium_titanate(sites) if isinstance(sites, int) else sites
        self._sites = self.atoms.get_positions()
        self._cosine, self._sine = np.random.default_rng(0).normal(scale=_RATTLE, size=(2, *self._sites.shape))
        self._frequencies = np.sqrt(units.kB * _TEMPERATURE / self.atoms.get_masses()[:, None]) / _RATTLE

    def move_to(self, femtoseconds: float) -> None:
        phases = self._frequencies * femtoseconds * units.fs
        self.atoms.positions = self._sites + self._cosine * np.cos(phases) + self._sine * np.sin(phases)

    def timed_call(self, femtoseconds: float, clock: Callable[[], float] = time.perf_counter) -> float:
        """The seconds that ASE takes for the energy, forces and stress at this time."""
        self.move_to(femtoseconds)
        started = clock()
        self.atoms.get_potential_energy()
        self.atoms.get_forces()
        self.atoms.get_stress()
        return clock() - started
