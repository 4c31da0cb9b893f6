"""ASE's constraints in the core's terms. One that the core can't apply is refused by name, never dropped."""

from collections.abc import Iterable
from functools import cache, partial
from typing import Any

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian, FixScaled
from numpy.typing import NDArray

from freshet.errors import StructureError

_ALIGNED = 1e-6  # in radians; it allows for a cell that was saved as text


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
            raise StructureError(
                f"The constraint {name} holds an atom that is not among the structure's {count}. Set it again."
            ) from None
    return fixed if fixed.any() else None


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
