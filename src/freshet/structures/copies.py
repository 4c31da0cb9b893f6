"""Quick copies of structures. `Atoms.copy` builds and checks everything anew, which a GPU would have to wait for."""

import copy
from typing import Any, TypeVar

import numpy as np
from ase import Atoms
from ase.cell import Cell
from ase.constraints import FixAtoms, FixCartesian, FixScaled

_T = TypeVar("_T")


def full_copy(atoms: Atoms) -> Atoms:
    """As `atoms.copy()`, but `info` shares nothing with the original, as it would in older ASE."""
    new: Atoms = bare_copy(atoms) if type(atoms) is Atoms else atoms.copy()
    new.info = {key: _copy_value(value) for key, value in atoms.info.items()}
    # A file gives a structure one FixCartesian or FixScaled for each atom.
    new.constraints = [
        _with_own_arrays(each) if type(each) in (FixAtoms, FixCartesian, FixScaled) else copy.deepcopy(each)
        for each in atoms.constraints
    ]
    return new


def bare_copy(atoms: Atoms) -> Atoms:
    """With no info, constraints or calculator."""
    new = _with_own_arrays(atoms)
    new.arrays = {name: array.copy() for name, array in atoms.arrays.items()}
    new.info, new.constraints, new.calc = {}, [], None
    return new


def _with_own_arrays(original: _T) -> _T:
    new = object.__new__(type(original))
    for name, value in vars(original).items():
        vars(new)[name] = value.copy() if isinstance(value, np.ndarray | Cell) else value
    return new


def _copy_value(value: Any) -> Any:
    return value if isinstance(value, str | int | float | np.number) else copy.deepcopy(value)
