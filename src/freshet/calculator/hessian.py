"""Second derivatives from the forces of displaced copies, which share their launches."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from freshet import _core
from freshet.core.jobs import Job, feed
from freshet.errors import StructureError
from freshet.structures.snapshot import Snapshot

_STEP = 1e-4  # A


def hessian(engine: _core.Engine, structure: Snapshot) -> NDArray[np.float64]:
    """[3 * atoms, atoms, 3], and symmetric. The engine must compute in float64."""
    numbers, positions, cell, pbc = structure.arrays()
    engine.compute(numbers, positions, cell, pbc, state=structure.state)  # a displacement could hide a fault
    size = positions.size

    def displaced() -> Iterator[Job]:
        for label in range(2 * size):
            moved = positions.copy()
            moved.flat[label // 2] += (-1) ** label * _STEP
            yield Job(label, numbers, moved, cell, pbc, state=structure.state)

    matrix = np.zeros((size, size))
    for ending in feed(_core.Batch(engine), displaced()):
        if ending.values is None:
            raise StructureError(ending.error)
        matrix[ending.label // 2] -= (-1) ** ending.label * ending.values.forces.ravel() / (2 * _STEP)
    return ((matrix + matrix.T) / 2).reshape(size, len(numbers), 3)
