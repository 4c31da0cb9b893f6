"""Finds a structure's symmetry with spglib, and makes it exact.

ASE's FixSymmetry does that too, but takes longer than a GPU needs for the relaxation, and knows nothing of slabs or of
fixed atoms.
"""

import warnings

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from freshet.batches.symmetry import Symmetry
from freshet.batches.task import Mask
from freshet.errors import StructureError
from freshet.structures.snapshot import cell_volume

Floats = NDArray[np.float64]

_MIXING = 0.02  # the most that a rotation may have of a held direction in a free one; the cell may be a little off
_ROUNDING = 1e-9  # A
_MOST_IMAGES = 2 * 10**7  # of an atom under an operation; each takes about 100 bytes here


def symmetrise(
    atoms: Atoms, symprec: float, fixed: NDArray[np.bool_] | None, mask: Mask | None, adjust_cell: bool
) -> tuple[Floats, Floats, Symmetry]:
    """The positions and cell with that symmetry, in the structure's own axes. Fixed coordinates stay.

    Only operations that respect the fixed coordinates, the mask and the magnetic moments count.
    """
    box = periodic_box(atoms)
    held = np.zeros((len(atoms), 3), bool) if fixed is None else fixed
    scaled = atoms.positions @ np.linalg.inv(box)
    rotations, translations = _operations(box, scaled, _kinds(atoms, held), symprec)
    if len(rotations) * len(atoms) > _MOST_IMAGES:
        raise StructureError(
            f"The symmetry has {len(rotations):,} operations, which is too many for {len(atoms):,} atoms. This is a "
            "supercell of a perfect crystal, so use its unit cell."
        )
    images = _images(scaled, rotations, translations)
    kept = _compatible(_cartesian(rotations, box), images, held, mask, atoms.pbc, box)
    rotations, translations, images = rotations[kept], translations[kept], images[kept]

    misses = scaled @ rotations.transpose(0, 2, 1) + translations[:, None] - scaled[images]
    misses -= misses.round()
    shifts = np.zeros_like(scaled)
    np.add.at(shifts, images, misses - misses.mean(axis=1, keepdims=True))
    stretch = _stretch(box, rotations) if adjust_cell else np.eye(3)
    positions = (atoms.positions + ~held * (shifts @ box) / len(images)) @ stretch
    cell = np.where(atoms.pbc[:, None], atoms.cell.array @ stretch, atoms.cell.array)
    if max(np.abs(positions - atoms.positions).max(), np.abs(cell - atoms.cell.array).max()) < _ROUNDING:
        positions, cell = atoms.positions, atoms.cell.array
    return positions, cell, Symmetry(_cartesian(rotations, box @ stretch), images)


def periodic_box(atoms: Atoms) -> Floats:
    """A slab gets a third vector that is normal to it, and too long to take part in any symmetry."""
    if atoms.pbc.sum() < 2:
        raise StructureError(
            "Only the symmetry of a crystal or a slab can be kept, and this is a molecule or a wire. Relax it without "
            "that option, or check its pbc."
        )
    box: Floats = atoms.cell.array.copy()
    if not atoms.pbc.all():
        normal = np.cross(*box[atoms.pbc])
        normal /= np.linalg.norm(normal) or 1
        box[~atoms.pbc] = normal * (3 * np.ptp(atoms.positions @ normal) + 2 * np.abs(box[atoms.pbc]).sum())
    if not np.isfinite(atoms.positions).all() or cell_volume(box.tobytes()) is None:
        raise StructureError(
            "The symmetry can't be found, because a position is not finite or the periodic vectors are not "
            "independent. Correct the structure."
        )
    return box


def _kinds(atoms: Atoms, held: NDArray[np.bool_]) -> NDArray[np.int64]:
    moments = atoms.get_initial_magnetic_moments().round(1) + 0.0  # with no negative zero
    kinds = np.column_stack([atoms.numbers, held.sum(axis=1), moments])
    return np.unique(kinds, axis=0, return_inverse=True)[1].ravel()


def _operations(box: Floats, scaled: Floats, kinds: NDArray[np.int64], symprec: float) -> tuple[Floats, Floats]:
    import spglib

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # it is changing from returning None to raising
            found = spglib.get_symmetry((box, scaled, kinds), symprec)  # type: ignore[arg-type]
    except spglib.SpglibError:
        found = None
    if found is None:
        raise StructureError(
            f"spglib finds no symmetry within {symprec:g} A. Look for atoms that overlap, or change symprec."
        )
    return found["rotations"].astype(float), found["translations"]


def _images(scaled: Floats, rotations: Floats, translations: Floats) -> NDArray[np.int64]:
    from scipy.spatial import KDTree

    moved = scaled @ rotations.transpose(0, 2, 1) + translations[:, None]
    # A tiny negative number wraps to 1 at first.
    images: NDArray[np.int64] = KDTree(scaled % 1 % 1, boxsize=1).query(moved % 1 % 1)[1]
    if (np.sort(images, axis=1) != np.arange(len(scaled))).any():
        raise StructureError("The symmetry does not take each atom to one other. Use a smaller symprec.")
    return images


def _cartesian(rotations: Floats, box: Floats) -> Floats:
    return box.T @ rotations @ np.linalg.inv(box.T)


def _compatible(
    rotations: Floats,
    images: NDArray[np.int64],
    held: NDArray[np.bool_],
    mask: Mask | None,
    pbc: NDArray[np.bool_],
    box: Floats,
) -> NDArray[np.bool_]:
    """The operations that turn no held direction or strain into a free one. They form a group."""
    mixes = np.abs(rotations) > _MIXING  # [operation, to, from]
    kept: NDArray[np.bool_] = np.ones(len(rotations), bool)
    if held.any():
        kept &= ~((mixes @ held.T) & ~held[images].transpose(0, 2, 1)).any(axis=(1, 2))
    if mask is not None:
        free = np.array(mask)
        # Irregular values, so that no terms cancel by chance.
        turned = rotations @ (free * np.array([[1.0, 2.3, 3.7], [2.3, 5.1, 1.6], [3.7, 1.6, 2.9]]))
        kept &= (np.abs(turned @ rotations.transpose(0, 2, 1))[:, ~free] < 5 * _MIXING).all(axis=1)
    for normal in box[~pbc]:
        kept &= np.abs(rotations @ normal @ normal) > (1 - _MIXING) * (normal @ normal)
    return kept


def _stretch(box: Floats, rotations: Floats) -> Floats:
    """The pure strain, with no change of volume, after which the rotations keep the cell's metric."""
    metric = (rotations.transpose(0, 2, 1) @ (box @ box.T) @ rotations).mean(axis=0)
    inverse = np.linalg.inv(box)
    squares, axes = np.linalg.eigh(inverse @ metric @ inverse.T)
    stretch: Floats = axes * np.sqrt(squares) @ axes.T
    return stretch / float(np.cbrt(np.linalg.det(stretch)))
