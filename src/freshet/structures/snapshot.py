"""An exact, immutable record of all that a model reads of a structure.

Taking and comparing one costs microseconds. ASE's `Atoms.copy` and `compare_atoms` would cost as much as a whole
force call on a small structure, and the latter overlooks small changes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from freshet.graph import State

# A cell is flat if its volume is below this share of the product of its lengths, which is only rounding error.
_FLAT = 1e-12


class Snapshot(NamedTuple):
    """The first four field names are those of ASE's `system_changes`."""

    numbers: bytes
    positions: bytes
    cell: bytes
    pbc: bytes
    state: State | None

    @classmethod
    def of(cls, atoms: Atoms, state: State | None = None) -> "Snapshot":
        return cls.of_arrays(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, state)

    @classmethod
    def of_arrays(
        cls, numbers: ArrayLike, positions: ArrayLike, cell: ArrayLike, pbc: ArrayLike, state: State | None
    ) -> "Snapshot":
        return cls(
            np.asarray(numbers, np.int64).tobytes(),
            np.asarray(positions, np.float64).tobytes(),
            np.asarray(cell, np.float64).tobytes(),
            np.asarray(pbc, np.bool_).tobytes(),
            state,
        )

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Read-only views of the numbers, positions, cell and periodicity."""
        return (
            np.frombuffer(self.numbers, np.int64),
            self.coordinates(),
            np.frombuffer(self.cell).reshape(3, 3),
            np.frombuffer(self.pbc, np.bool_),
        )

    def coordinates(self) -> NDArray[np.float64]:
        return np.frombuffer(self.positions).reshape(-1, 3)

    def to_atoms(self) -> Atoms:
        numbers, positions, cell, pbc = self.arrays()
        info = self.state.as_info() if self.state else None
        return Atoms(numbers=numbers, positions=positions, cell=cell, pbc=pbc, info=info)

    def changes_from(self, earlier: "Snapshot") -> list[str]:
        return [name for name, now, before in zip(self._fields, self, earlier, strict=True) if now != before]

    def length(self) -> float:
        """In Angstrom: the longest cell vector, or the longest side of the box around an open structure."""
        _, positions, cell, pbc = self.arrays()
        if pbc.any():
            return max(math.hypot(*vector) for vector in cell)
        return float(np.ptp(positions, axis=0).max()) if len(positions) else 0.0

    def volume(self) -> float | None:
        """In cubic Angstrom, or None if the cell vectors span no volume."""
        return cell_volume(self.cell)


def cell_volume(cell: bytes) -> float | None:
    """Of nine float64 values, or None if the vectors span no volume."""
    a, b, c, d, e, f, g, h, i = memoryview(cell).cast("d")
    volume = abs(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))
    return volume if volume > _FLAT * math.hypot(a, b, c) * math.hypot(d, e, f) * math.hypot(g, h, i) else None
