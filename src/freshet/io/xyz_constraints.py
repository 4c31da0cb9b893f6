"""Constraints that extended XYZ has no column for. The key `constraints` describes them, in ASE's own terms."""

from typing import Any

from ase import Atoms
from ase.constraints import FixSymmetry, dict2constraint


def describe(constraint: Any) -> dict[str, Any]:
    description: dict[str, Any] = constraint.todict()
    # FixSymmetry carries a whole structure.
    return {**description, "kwargs": {key: value for key, value in description["kwargs"].items() if key != "atoms"}}


def restore_constraints(atoms: Atoms) -> None:
    """Turns the descriptions in `info` into constraints. Any other value of that key stays. Raises ValueError."""
    given = atoms.info.get("constraints")
    if not (isinstance(given, list) and all(isinstance(each, dict) and "name" in each for each in given)):
        return
    for description in atoms.info.pop("constraints"):
        try:
            atoms.constraints.append(_constraint(atoms, description))
        except (AssertionError, LookupError, RuntimeError, TypeError, ValueError):
            raise ValueError(f"ASE can't make the {description['name']} that its key constraints describes") from None


def _constraint(atoms: Atoms, description: dict[str, Any]) -> Any:
    if description["name"] != "FixSymmetry":
        return dict2constraint(description)
    # FixSymmetry moves the atoms that it is given.
    return FixSymmetry(Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc), **description["kwargs"])
