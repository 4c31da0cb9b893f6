"""All of a replica's constraints, as the arrays that the core and the restart file take."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.constraints import FixBondLengths, FixCom, FixedLine, FixedPlane, Hookean
from ase.geometry import find_mic
from numpy.typing import NDArray

from freshet.errors import StructureError
from freshet.structures.constraints import Springs, acts_as, atom_indices, fixed_coordinates

_SUPPORTED = "FixAtoms, FixCartesian, FixScaled, FixedLine, FixedPlane, FixBondLengths, FixCom and Hookean"
_PARALLEL = 1e-6  # radians; the core counts directions with the same


class Constraints(NamedTuple):
    fixed: NDArray[np.bool_]  # [atoms, 3]
    # [atoms, 3, 3]: projectors, which allow for `fixed` too. Empty if no atom has a line or plane.
    free_directions: NDArray[np.float64] = np.zeros((0, 3, 3))
    # The two atoms, the length, and the multiples of the cell's vectors that bring the second next to the first.
    bonds: NDArray[np.float64] = np.zeros((0, 6))
    springs: NDArray[np.float64] = np.zeros((0, 7))  # see Springs
    fixes_centre: np.bool_ = np.False_

    @classmethod
    def of(cls, atoms: Atoms) -> "Constraints":
        """Raises StructureError."""
        springs, rest = Springs.among(atoms.constraints, len(atoms))
        guides, bonds, others, fixes_centre = [], [np.zeros((0, 6))], [], False
        for constraint in rest:
            if acts_as(constraint, FixedLine) or acts_as(constraint, FixedPlane):
                guides.append(constraint)
            elif acts_as(constraint, FixBondLengths):
                bonds.append(_bond_rows(constraint, atoms))
            elif _fixes_centre(constraint):
                fixes_centre = True
            else:
                others.append(constraint)
        fixed = fixed_coordinates(others, atoms, _SUPPORTED)
        if fixed is None:
            fixed = np.zeros((len(atoms), 3), bool)
        return cls(fixed, _free_directions(guides, fixed), np.concatenate(bonds), springs.rows, np.bool_(fixes_centre))

    def projectors(self) -> NDArray[np.float64]:
        """[atoms, 3, 3]: onto the directions in which each atom may move."""
        return self.free_directions if len(self.free_directions) else np.eye(3) * ~self.fixed[:, None]

    def free_part(self, vectors: NDArray[np.float64]) -> NDArray[np.float64]:
        if len(self.free_directions):
            vectors = np.einsum("iab,ib->ia", self.free_directions, vectors)
        return np.where(self.fixed, 0.0, vectors)

    def free_translations(self, with_springs: bool = True) -> NDArray[np.float64]:
        """The projector onto the directions in which nothing resists a translation of the whole structure."""
        held = np.diag(self.fixed.any(axis=0)).astype(float)
        if len(self.free_directions):
            held += (np.eye(3) - np.unique(self.free_directions, axis=0)).sum(axis=0)
        if with_springs:
            normals = np.unique(Springs(self.springs).anchoring_directions(), axis=0)
            held += normals.T @ normals
        return _null_projector(held)


def _fixes_centre(constraint: Any) -> bool:
    # FixSubsetCom differs from FixCom only in its index.
    return acts_as(constraint, FixCom) and isinstance(getattr(constraint, "index", slice(None)), slice)


def _null_projector(matrices: NDArray[np.float64]) -> NDArray[np.float64]:
    values, vectors = np.linalg.eigh(matrices)
    projector: NDArray[np.float64] = vectors * (values < _PARALLEL**2)[..., None, :] @ vectors.swapaxes(-1, -2)
    return projector


def _free_directions(guides: Sequence[Any], fixed: NDArray[np.bool_]) -> NDArray[np.float64]:
    if not guides:
        return np.zeros((0, 3, 3))
    held = np.eye(3) * fixed[:, None]
    for guide in guides:
        if not 0 < (square := guide.dir @ guide.dir) < np.inf:
            raise StructureError(
                f"The constraint {type(guide).__name__} has no direction. Give a finite, non-zero one."
            )
        along = np.outer(guide.dir, guide.dir) / square
        indices = atom_indices(guide, guide.index, len(fixed))
        held[indices] += along if isinstance(guide, FixedPlane) else np.eye(3) - along
    return _null_projector(held)


def _nearest_images(atoms: Atoms, pairs: NDArray[np.int64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The distance in each pair, and the multiples of the cell's vectors that give it."""
    vectors = atoms.positions[pairs[:, 1]] - atoms.positions[pairs[:, 0]]
    if not (len(pairs) and np.isfinite(vectors).all() and np.isfinite(atoms.cell.array).all()):
        return np.ones(len(pairs)), np.zeros_like(vectors)  # the core names the number that is not finite
    shortest, _ = find_mic(vectors, atoms.cell, atoms.pbc)
    images = ((shortest - vectors) @ np.linalg.pinv(atoms.cell.array * atoms.pbc[:, None])).round()
    return np.linalg.norm(vectors + images @ atoms.cell.array, axis=1), images


def _bond_rows(constraint: FixBondLengths, atoms: Atoms) -> NDArray[np.float64]:
    pairs = atom_indices(constraint, constraint.pairs, len(atoms))
    if pairs.size and pairs.shape[1:] != (2,):
        raise StructureError("The constraint FixBondLengths needs a list of pairs of atoms. Set it again.")
    pairs = pairs.reshape(-1, 2)
    lengths, images = _nearest_images(atoms, pairs)
    if constraint.bondlengths is not None:
        lengths = np.array(constraint.bondlengths, float)
    if lengths.shape != (len(pairs),):
        raise StructureError(
            f"The constraint FixBondLengths has {len(pairs)} pairs and {lengths.size} lengths. Set it again."
        )
    if (bad := (pairs[:, 0] == pairs[:, 1]) | ~((lengths > 0) & np.isfinite(lengths))).any():
        first, second = pairs[bad.argmax()]
        raise StructureError(
            f"The constraint FixBondLengths joins atoms {first} and {second} at a length of "
            f"{lengths[bad.argmax()]:g} A. It needs two different atoms and a positive length."
        )
    return np.column_stack([pairs, lengths, images])


def supercell(atoms: Atoms, repeats: Sequence[int]) -> Atoms:
    """As `atoms.repeat`, which refuses FixCom, FixBondLengths and Hookean. Bonds across a boundary join the copies."""
    Constraints.of(atoms)  # for its checks
    bare, ours = atoms.copy(), (FixCom, FixBondLengths, Hookean)
    bare.constraints = [each for each in atoms.constraints if not isinstance(each, ours)]
    repeated: Atoms = bare.repeat(repeats)
    cells, count = np.array(list(itertools.product(*map(range, repeats)))), len(atoms)
    shifts = list(enumerate(cells @ atoms.cell.array))

    def copies_of(given: Any, constraint: object) -> NDArray[np.int64]:
        pairs = atom_indices(constraint, given, count).reshape(-1, 2)
        images = _nearest_images(atoms, pairs)[1].astype(int)
        ends = np.stack([np.zeros_like(images), images], axis=1) + cells[:, None, None]  # [cell, pair, end, axis]
        places = np.ravel_multi_index(tuple(np.moveaxis(ends, -1, 0)), repeats, mode="wrap")
        return np.reshape(pairs + count * places, (-1, 2))

    for each in atoms.constraints:
        if isinstance(each, FixCom):
            repeated.constraints.append(each)
        elif isinstance(each, FixBondLengths):
            lengths = None if each.bondlengths is None else np.tile(each.bondlengths, len(cells))
            repeated.constraints.append(FixBondLengths(copies_of(each.pairs, each), each.tolerance, lengths))
        elif isinstance(each, Hookean):
            given = each.todict()["kwargs"]
            first, end = given["a1"] % count, given["a2"]
            if np.ndim(end) == 0:
                ends = copies_of([first, end], each).tolist()
            elif len(end) == 3:
                nearest = atoms.positions[first] + find_mic(end - atoms.positions[first], atoms.cell, atoms.pbc)[0]
                ends = [(first + count * place, nearest + shift) for place, shift in shifts]
            else:
                ends = [(first + count * place, [*end[:3], end[3] - shift @ end[:3]]) for place, shift in shifts]
            repeated.constraints += [Hookean(own, other, given["k"], given["rt"]) for own, other in ends]
    return repeated
