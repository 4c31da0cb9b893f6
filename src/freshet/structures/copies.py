"""Quick ways to make and copy structures. ASE builds and checks everything anew, which a GPU would have to wait for."""

import copy
from typing import Any, NamedTuple, TypeVar

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Parameters
from ase.calculators.singlepoint import SinglePointCalculator
from ase.cell import Cell
from ase.constraints import FixAtoms, FixCartesian, FixScaled, Hookean
from numpy.typing import ArrayLike, NDArray

_T = TypeVar("_T")

_NO_ATOMS = Atoms()
_NO_RESULTS = SinglePointCalculator(_NO_ATOMS)
_SCALAR_RESULTS = ("energy", "free_energy", "magmom")
_ARRAYS = (np.ndarray, Cell, list)
_IMMUTABLE = (str, int, float, np.number)


def full_copy(atoms: Atoms) -> Atoms:
    """As `atoms.copy()`, but `info` shares nothing with the original, as it would in older ASE."""
    new: Atoms = bare_copy(atoms) if type(atoms) is Atoms else atoms.copy()
    new.info = {key: value if isinstance(value, _IMMUTABLE) else _deep_copy(value) for key, value in atoms.info.items()}
    if atoms.constraints:
        # A file gives a structure one FixCartesian or FixScaled for each atom, and tethers are as many.
        new.constraints = [
            _with_own_arrays(each)
            if type(each) in (FixAtoms, FixCartesian, FixScaled, Hookean)
            else copy.deepcopy(each)
            for each in atoms.constraints
        ]
    return new


def bare_copy(atoms: Atoms) -> Atoms:
    """With no info, constraints or calculator."""
    new = _with_own_arrays(atoms)
    new.arrays = {name: array.copy() for name, array in atoms.arrays.items()}
    new.info, new.constraints, new.calc = {}, [], None
    return new


def atoms_from(arrays: dict[str, NDArray[Any]], cell: ArrayLike, pbc: ArrayLike, info: dict[str, Any]) -> Atoms:
    """The structure takes over `info` and `arrays`, which begins with numbers and positions, and checks neither."""
    atoms = _with_own_arrays(_NO_ATOMS)
    atoms.arrays, atoms.info, atoms.constraints = arrays, info, []
    atoms.cell.array[:], atoms.pbc[:] = cell, pbc
    return atoms


def attach_results(atoms: Atoms, results: dict[str, Any]) -> None:
    """As `atoms.calc = SinglePointCalculator(atoms, **results)`, but the calculator's own structure is a bare copy."""
    calculator = object.__new__(SinglePointCalculator)
    calculator.__dict__ = vars(_NO_RESULTS).copy()
    calculator.results = {
        name: value if name in _SCALAR_RESULTS else np.array(value, float)
        for name, value in results.items()
        if value is not None
    }
    calculator.atoms, calculator.parameters = bare_copy(atoms), Parameters()
    atoms.calc = calculator


class _Values(NamedTuple):
    results: dict[str, Any]


def attach_values(atoms: Atoms, results: dict[str, Any]) -> None:
    """For a structure that will only be written: its calculator has `results` and nothing else."""
    atoms.calc = _Values({name: value for name, value in results.items() if value is not None})


def _with_own_arrays(original: _T) -> _T:
    new = object.__new__(type(original))
    new.__dict__ = state = vars(original).copy()
    for name, value in state.items():
        if isinstance(value, _ARRAYS):
            state[name] = value.copy()
    return new


def _deep_copy(value: Any) -> Any:
    return value.copy("K") if type(value) is np.ndarray and not value.dtype.hasobject else copy.deepcopy(value)
