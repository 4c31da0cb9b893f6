"""ASE's constraints in the core's terms. One that the core can't apply is refused by name, never dropped."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from ase.constraints import FixAtoms, FixCartesian
from numpy.typing import NDArray

from freshet.errors import StructureError


def acts_as(constraint: object, kind: type) -> bool:
    """Whether it is one of ASE's `kind`, or of a subclass that changes nothing about how atoms move."""
    own: type = type(constraint)
    return _inherits_behaviour(own, kind) and not any(map(_is_hook, vars(constraint)))


def fixed_coordinates(
    constraints: Iterable[Any], count: int, supported: str = "FixAtoms and FixCartesian"
) -> NDArray[np.bool_] | None:
    """[count, 3]: the Cartesian coordinates that are held, or None if all are free.

    Any other constraint is a StructureError, which names the `supported` ones.
    """
    fixed = np.zeros((count, 3), bool)
    for constraint in constraints:
        name = type(constraint).__name__
        if acts_as(constraint, FixCartesian):
            directions = constraint.mask
        elif acts_as(constraint, FixAtoms):
            directions = True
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


@cache
def _inherits_behaviour(subclass: type, kind: type) -> bool:
    hooks = filter(_is_hook, dir(subclass))
    return issubclass(subclass, kind) and all(getattr(subclass, hook) is getattr(kind, hook, None) for hook in hooks)


def _is_hook(name: str) -> bool:
    """ASE acts on a constraint through these methods."""
    return name.startswith(("adjust_", "redistribute_"))
