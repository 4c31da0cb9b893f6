"""ASE's constraints in the core's terms. One that the core can't apply is refused by name, never dropped."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian, FixScaled, Hookean
from numpy.typing import NDArray

from freshet.errors import StructureError

_ALIGNED = 1e-6  # in radians; it allows for a cell that was saved as text
_TO_POINT, _TO_PLANE = -1, -2  # as in freshet.h


def acts_as(constraint: object, kind: type) -> bool:
    """Whether it is one of ASE's `kind`, or of a subclass that changes nothing about how atoms move."""
    own: type = type(constraint)
    return _inherits_behaviour(own, kind) and not any(map(_is_hook, vars(constraint)))


def fixed_coordinates(
    constraints: Iterable[Any],
    atoms: Atoms,
    supported: str = "FixAtoms, FixCartesian and FixScaled",
    strains: NDArray[np.bool_] | None = None,
) -> NDArray[np.bool_] | None:
    """[atoms, 3]: the Cartesian coordinates that are held, or None if all are free.

    `strains` flags, as 3 x 3, those by which the cell may change. Any other constraint is a StructureError, which
    names the `supported` ones.
    """
    count = len(atoms)
    fixed = np.zeros((count, 3), bool)
    axes_of = cache(partial(_cartesian_axes, atoms, strains))  # a POSCAR has one FixScaled for each atom
    for constraint in constraints:
        name = type(constraint).__name__
        if acts_as(constraint, FixCartesian):
            directions = constraint.mask
        elif acts_as(constraint, FixAtoms):
            directions = True
        elif acts_as(constraint, FixScaled):
            directions = axes_of(tuple(constraint.mask))
        else:
            raise StructureError(
                f"The constraint {name} can't be applied: only ASE's own {supported} can. "
                "Remove it, or run this structure through ASE with a FreshetCalculator."
            )
        try:
            fixed[constraint.index] |= directions
        except IndexError:
            raise _no_such_atom(constraint, count) from None
    return fixed if fixed.any() else None


def atom_indices(constraint: object, given: Any, count: int) -> NDArray[np.int64]:
    """Those that a constraint names, with negative ones counted from the end as in ASE. Raises StructureError."""
    indices = np.asarray(given)
    if indices.size and (indices.dtype.kind not in "iu" or indices.min() < -count or indices.max() >= count):
        raise _no_such_atom(constraint, count)
    return np.where(indices < 0, indices + count, indices).astype(np.int64)


def _no_such_atom(constraint: object, count: int) -> StructureError:
    name = type(constraint).__name__
    return StructureError(
        f"The constraint {name} holds an atom that is not among the structure's {count}. Set it again."
    )


class Springs(NamedTuple):
    """Each row has the fields of a freshet_spring: two ends, the stiffness, the threshold, and a point or normal."""

    rows: NDArray[np.float64]

    @classmethod
    def among(cls, constraints: Iterable[Any], count: int) -> tuple["Springs", list[Any]]:
        """The Hookean constraints of a structure with so many atoms, and the others. Raises StructureError."""
        rows, others = [], []
        for constraint in constraints:
            if acts_as(constraint, Hookean):
                rows.append(_spring_row(constraint, count))
            else:
                others.append(constraint)
        return cls(np.array(rows, float).reshape(-1, 7)), others

    def anchoring_directions(self) -> NDArray[np.float64]:
        """Unit vectors, as rows, along which they resist a translation of the whole structure."""
        ends = self.rows[:, 1]
        return np.eye(3) if (ends == _TO_POINT).any() else self.rows[ends == _TO_PLANE, 4:]


def _spring_row(constraint: Hookean, count: int) -> list[float]:
    given = constraint.todict()["kwargs"]
    first, end, threshold = int(atom_indices(constraint, given["a1"], count)), given["a2"], given["rt"]
    name, vector = f"The constraint Hookean on atom {first}", np.zeros(3)
    if np.ndim(end) == 0:
        second = int(atom_indices(constraint, end, count))
        if second == first:
            raise StructureError(f"{name} ties it to itself. Name two atoms.")
    elif len(end) == 3:
        second, vector = _TO_POINT, np.array(end, float)
    elif norm := np.linalg.norm(end[:3]):
        second, vector, threshold = _TO_PLANE, np.array(end[:3], float) / norm, -end[3] / norm
    else:
        raise StructureError(f"{name} has a plane with no normal. Give (A, B, C, D) for A x + B y + C z + D = 0.")
    if threshold is None or (second != _TO_PLANE and threshold < 0):
        raise StructureError(f"{name} needs the length rt beyond which it pulls. Give one of 0 A or more.")
    row = [first, second, float(given["k"]), float(threshold), *vector]
    if not np.isfinite(row).all():
        raise StructureError(f"{name} has a number that is not finite. Set it again.")
    return row


def _cartesian_axes(atoms: Atoms, strains: NDArray[np.bool_] | None, mask: tuple[bool, ...]) -> NDArray[np.bool_]:
    """The axes that a FixScaled with this mask holds. Raises StructureError if it does anything else."""
    held = np.array(mask)
    cell = atoms.cell.complete().array
    spans = np.abs(cell) > _ALIGNED * np.linalg.norm(cell, axis=1, keepdims=True)  # [cell vector, axis]
    axes: NDArray[np.bool_] = held @ spans
    # ASE projects positions through the cell and forces through its transpose. Both must keep held and free apart.
    mixing = (held[:, None] != axes) | (axes[:, None] != held)
    name = f"The constraint FixScaled (selective dynamics {' '.join('F' if flag else 'T' for flag in mask)})"
    if (spans & mixing).any():
        raise StructureError(
            f"{name} can't be applied, because in this cell it is not the same as fixing x, y or z. Replace it with "
            "FixCartesian, or run this structure through ASE with a FreshetCalculator."
        )
    if strains is not None:
        step = np.eye(3, dtype=bool) | strains | strains.T
        if (spans @ step @ step & mixing).any():
            raise StructureError(
                f"{name} can't be applied, because a shear of the cell would tilt the directions that it fixes. "
                "Hold the shears with a mask such as 1 1 1 0 0 0, or replace the constraint with FixCartesian."
            )
    return axes


@cache
def _inherits_behaviour(subclass: type, kind: type) -> bool:
    hooks = filter(_is_hook, dir(subclass))
    return issubclass(subclass, kind) and all(getattr(subclass, hook) is getattr(kind, hook, None) for hook in hooks)


def _is_hook(name: str) -> bool:
    """ASE acts on a constraint through these methods."""
    return name.startswith(("adjust_", "redistribute_"))
