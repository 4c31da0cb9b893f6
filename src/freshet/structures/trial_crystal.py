"""A structure on which any model can be tried."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

_SITES = 8
_CLOSEST = 1.7  # A; a solid of light atoms at their bond length would be absurdly dense


def spread(elements: Sequence[int], count: int) -> list[int]:
    """So many elements from all over the range, with repeats if there are fewer."""
    return [sorted(elements)[index * len(elements) // count] for index in range(count)]


def trial_crystal(elements: Sequence[int], cutoff: float) -> Atoms:
    """Skewed and rattled, so that no term vanishes by symmetry."""
    numbers = spread(elements, _SITES)
    spacing = min(max(2 * covalent_radii[numbers].max(), _CLOSEST), 0.65 * cutoff)
    random = np.random.default_rng(0)
    sites = np.indices((2, 2, 2)).reshape(3, -1).T / 2 + random.uniform(-0.04, 0.04, (_SITES, 3))
    cell = 2 * spacing * (np.eye(3) + random.uniform(-0.06, 0.06, (3, 3)))
    return Atoms(random.permutation(numbers), scaled_positions=sites, cell=cell, pbc=True)
