"""The supercell and primitive cell for phonons. As in phonopy, a matrix's columns are the new vectors."""

import warnings
from typing import Any

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce
from numpy.typing import NDArray

Matrix = NDArray[np.int64]

_ROUNDING = 1e-5


def default_supercell(atoms: Atoms, length: float) -> Matrix:
    """Its lattice has no vector below `length`. The structure's symmetry must be exact."""
    # In a skewed cell, the shortest vectors of the lattice are not its own.
    vectors, combination = minkowski_reduce(atoms.cell.complete(), atoms.pbc)
    if atoms.cell.lengths()[atoms.pbc].sum() < 1.001 * np.linalg.norm(vectors[atoms.pbc], axis=1).sum():
        combination = np.eye(3, dtype=int)
    matrix = _repeated(combination.T, atoms, length)
    return _with_point_group(matrix, atoms, length) if atoms.pbc.all() else matrix


def _repeated(basis: Matrix, atoms: Atoms, length: float) -> Matrix:
    lengths = np.linalg.norm(basis.T @ atoms.cell.array, axis=1)
    repeats = np.ones(3, int)
    repeats[atoms.pbc] = np.ceil(length / lengths[atoms.pbc].round(4))
    matrix: Matrix = basis * repeats
    if np.linalg.det(matrix) < 0:
        matrix[:, atoms.pbc.argmax()] *= -1
    return matrix


def _with_point_group(matrix: Matrix, atoms: Atoms, length: float) -> Matrix:
    """Unequal repeats of a centred lattice's vectors would split degenerate modes. The conventional cell's do not."""
    import spglib

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # it is changing from returning None to raising
        cell: Any = atoms.cell.array, atoms.get_scaled_positions(), atoms.numbers
        found = spglib.get_symmetry_dataset(cell)
    if found is None or _is_whole(np.linalg.inv(matrix) @ found.rotations @ matrix):
        return matrix
    if not _is_whole(conventional := np.linalg.inv(found.transformation_matrix)):
        return matrix
    other = _repeated(conventional.round().astype(int), atoms, length)
    shortest = np.linalg.norm(minkowski_reduce(other.T @ atoms.cell.array)[0], axis=1).min()
    return other if shortest > length - 1e-3 else matrix


def _is_whole(values: NDArray[Any]) -> bool:
    return bool(np.abs(values - values.round()).max() < _ROUNDING)


def primitive_matrix(unit: Any, pbc: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Of a PhonopyAtoms. A cell that is primitive keeps its vectors, and a slab the place of its normal."""
    from phonopy.structure.cells import guess_primitive_matrix

    matrix: NDArray[np.float64] = np.array(guess_primitive_matrix(unit))
    if abs(np.linalg.det(matrix)) > 0.75:
        return np.eye(3)
    if not pbc.all():
        # The normal is so long that it is the last of the reduced vectors, and the other two lie in the plane.
        if np.count_nonzero(np.abs(matrix[~pbc]) > _ROUNDING) > 1:
            matrix = matrix @ minkowski_reduce(matrix.T @ unit.cell)[1].T
        in_plane = matrix[:, np.abs(matrix[~pbc][0]) < _ROUNDING]
        matrix = np.eye(3)
        matrix[:, pbc] = in_plane
    if np.linalg.det(matrix) < 0:  # phonopy's guess is right-handed, but it needs the hand of the given cell
        matrix[:, pbc if pbc.all() else pbc.argmax()] *= -1
    return matrix
