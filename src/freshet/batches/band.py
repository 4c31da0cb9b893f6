"""The forces of a nudged elastic band, and its steps.

They equal those of ASE's NEB with the method "improvedtangent" (Henkelman and Jónsson, J. Chem. Phys. 113, 9978 and
9901). That class spends several times as long on an image as a GPU does, so here all images are handled at once.
"""

import numpy as np
from ase import Atoms
from ase.optimize import FIRE
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def band_forces(positions: Floats, energies: Floats, forces: Floats, spring: float, climb: bool) -> Floats:
    """On the inner images, from their true `forces`. The other arrays include the ends, and no atom is wrapped."""
    links = (positions[1:] - positions[:-1]).reshape(len(positions) - 1, -1)
    tangents = _tangent_weights(energies.tolist()) @ links
    tangents /= np.maximum(np.sqrt(np.einsum("ij,ij->i", tangents, tangents)), 1e-300)[:, None]
    along = np.einsum("ij,ij->i", forces.reshape(tangents.shape), tangents)
    lengths = np.sqrt(np.einsum("ij,ij->i", links, links))
    added = spring * (lengths[1:] - lengths[:-1]) - along
    if climb:
        highest = energies[1:-1].argmax()
        added[highest] = -2 * along[highest]
    nudged: Floats = forces + (added[:, None] * tangents).reshape(forces.shape)
    return nudged


def _tangent_weights(energies: list[float]) -> Floats:
    """[inner image, link]. A tangent points to the higher neighbour, and turns smoothly at an extremum."""
    weights = np.zeros((len(energies) - 2, len(energies) - 1))
    for image, (before, here, after) in enumerate(zip(energies, energies[1:], energies[2:], strict=False)):
        if before < here < after:
            weights[image, image + 1] = 1
        elif before > here > after:
            weights[image, image] = 1
        else:
            small, large = sorted((abs(after - here), abs(before - here)))
            weights[image, image : image + 2] = (small, large) if after > before else (large, small)
            if not large:  # a flat stretch
                weights[image, image : image + 2] = 1
    return weights


class BandOptimizer:
    """ASE's FIRE. It sees the inner images as one structure, whose calculator this object is."""

    def __init__(self, positions: Floats) -> None:
        self._shape = positions.shape
        self._atoms = Atoms(numbers=np.zeros(positions.size // 3, int), positions=positions.reshape(-1, 3))
        self._forces = np.zeros((len(self._atoms), 3))
        self._fire = FIRE(self._atoms, logfile=None)

    def step(self, forces: Floats) -> Floats:
        """Returns the new positions."""
        self._forces, self._atoms.calc = forces.reshape(-1, 3), self
        self._fire.step()
        self._atoms.calc = None  # a cycle would keep the arrays of finished bands
        return np.reshape(self._atoms.positions, self._shape)

    def get_forces(self, _atoms: Atoms) -> Floats:
        return self._forces
