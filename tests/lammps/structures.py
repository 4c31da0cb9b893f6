"""Small structures that each strain the domain decomposition in their own way. The models' cutoffs are 4 to 5 A."""

import numpy as np
from ase import Atoms

ELEMENTS = ("H", "O", "Ti", "Sr")
_SPACING = 2.3  # A


def crystal(repeats=(6, 2, 2), elements=ELEMENTS, shear=0.0, spacing=_SPACING, seed=0):
    """Every element in turn, in a random order, on a rattled lattice. By default it is long enough to split."""
    rng = np.random.default_rng(seed)
    lattice = spacing * np.array([(1, 0, 0), (shear, 1, 0), (-shear / 2, shear / 2, 1)])
    sites = (np.array(list(np.ndindex(*repeats))) + 0.5) @ lattice
    symbols = rng.permutation(np.resize(elements, len(sites)))
    return Atoms(symbols, sites + rng.normal(0, 0.15, sites.shape), cell=np.diag(repeats) @ lattice, pbc=True)


def triclinic(elements=ELEMENTS):
    return crystal((3, 3, 3), elements, shear=0.3)


def two_atom_cell(elements=ELEMENTS):
    return Atoms(
        elements[-2:], [(0.1, 0.2, 0.1), (1.7, 1.5, 1.6)], cell=[(3, 0, 0), (0.4, 2.9, 0), (0.3, -0.5, 3.1)], pbc=True
    )


def slab(elements=ELEMENTS):
    """It fills most of the lowest quarter along z. Of four ranks in a column, one has only ghosts and two nothing."""
    atoms = crystal((2, 2, 3), elements)
    atoms.cell[2, 2] = 32
    atoms.pbc = (True, True, False)
    return atoms


def cluster(repeats=(4, 2, 2), elements=ELEMENTS):
    atoms = crystal(repeats, elements)
    atoms.center(vacuum=2)
    atoms.pbc = False
    return atoms
