"""ASE's FixSymmetry in the core's terms, and whether the other restrictions agree with it."""

from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from freshet.batches.task import Mask
from freshet.errors import StructureError

_TOLERANCE = 1e-4  # for numbers of order one; it allows for a cell that was saved as text


class Symmetry(NamedTuple):
    rotations: NDArray[np.float64]  # [operations, 3, 3], acting on Cartesian columns
    images: NDArray[np.int64]  # [operations, atoms]: where each operation takes each atom

    @classmethod
    def of(cls, constraint: Any, atoms: Atoms) -> "Symmetry":
        """The cell must have a volume."""
        images = np.asarray(constraint.symm_map, np.int64)
        # ASE's rotations act on scaled coordinates.
        scaled = np.asarray(constraint.rotations, np.float64)
        symmetry = cls(atoms.cell.array.T @ scaled @ np.linalg.inv(atoms.cell.array.T), images)
        if not symmetry._describes(atoms, max(2 * constraint.symprec, _TOLERANCE)):
            raise StructureError(
                "The structure does not have the symmetry that its FixSymmetry holds, so it was probably changed "
                "afterwards. Set the constraint last."
            )
        return symmetry

    def check_fixed(self, fixed: NDArray[np.bool_]) -> None:
        """Symmetric forces must still be symmetric without their fixed components."""
        # If any field of forces fails, an irregular one does.
        irregular = np.sin(np.arange(1.0, fixed.size + 1) ** 2).reshape(fixed.shape)
        free = self._symmetrised(irregular) * ~fixed
        if np.abs(self._symmetrised(free) - free).max() > _TOLERANCE * np.abs(free).max() + 1e-9:
            raise StructureError(
                "FixSymmetry relates coordinates that are fixed to some that are free. Fix all equivalent atoms "
                "and directions alike, or remove one of the constraints."
            )

    def check_mask(self, mask: Mask) -> None:
        """A symmetric stress must still be symmetric without its masked components."""
        average = np.einsum("oac,obd->abcd", self.rotations, self.rotations) / len(self.rotations)
        stresses = (average + average.transpose(0, 1, 3, 2)).reshape(9, 9) / 2
        free = np.reshape(mask, (9, 1)) * stresses
        if np.abs(average.reshape(9, 9) @ free - free).max() > _TOLERANCE:
            raise StructureError(
                "FixSymmetry relates strains that the mask holds to some that it frees. Treat equivalent "
                "directions alike in the mask, or remove the constraint."
            )

    def strains(self) -> NDArray[np.bool_]:
        """[3, 3]: the components that a strain with this symmetry can have."""
        sums = np.einsum("oac,obd->abcd", self.rotations, self.rotations)
        largest = np.abs(sums + sums.transpose(0, 1, 3, 2)).max(axis=(2, 3))
        return np.asarray(largest > _TOLERANCE * len(self.rotations))

    def _rotated(self, vectors: NDArray[np.float64]) -> NDArray[np.float64]:
        return vectors @ self.rotations.transpose(0, 2, 1)

    def _symmetrised(self, vectors: NDArray[np.float64]) -> NDArray[np.float64]:
        total = np.zeros_like(vectors)
        np.add.at(total, self.images, self._rotated(vectors))
        return total / len(self.images)

    def _describes(self, atoms: Atoms, distance: float) -> bool:
        if self.images.shape[1:] != (len(atoms),) or (atoms.numbers[self.images] != atoms.numbers).any():
            return False
        if np.abs(self.rotations @ self.rotations.transpose(0, 2, 1) - np.eye(3)).max() > _TOLERANCE:
            return False
        # Each operation's translation is taken from the first atom, since the whole structure may have been moved.
        misses = self._rotated(atoms.positions) - atoms.positions[self.images]
        scaled = (misses - misses[:, :1]) @ np.linalg.inv(atoms.cell.array)
        # NaN passes, because the core has the better message for it.
        return not (np.abs((scaled - scaled.round()) @ atoms.cell.array) > distance).any()
