"""One system of a run, between ASE's terms and the core's."""

import copy
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.geometry import find_mic
from numpy.typing import NDArray

from freshet import _core
from freshet.structures.constraints import fixed_coordinates
from freshet.structures.copies import full_copy
from freshet.structures.input_values import keep_input_values, set_labels_aside, take_input_values
from freshet.structures.snapshot import cell_volume

# In Angstrom and amu. A script that builds its structure again may not get the last digits again.
_SAME_START = 1e-4
_SNAPPED = 0.25  # A; more than a rounded site moves onto its special position


class Origin(NamedTuple):
    """The structure that a replica started from."""

    numbers: NDArray[np.int64]
    masses: NDArray[np.float64]
    fixed: NDArray[np.bool_]  # [atoms, 3]
    pbc: NDArray[np.bool_]
    start_positions: NDArray[np.float64]
    start_cell: NDArray[np.float64]

    def matches(self, other: "Origin") -> bool:
        return all(
            mine.shape == theirs.shape and np.allclose(mine, theirs, rtol=0, atol=_SAME_START)
            for mine, theirs in zip(self, other, strict=True)
        )

    def resembles(self, other: "Origin") -> bool:
        """Whether the first release, which snapped no sites and read no masses, could have read one as the other."""
        like = self._replace(masses=other.masses, fixed=other.fixed, start_positions=other.start_positions)
        if not (self.numbers.shape == other.numbers.shape and like.matches(other)):
            return False
        _, distances = find_mic(self.start_positions - other.start_positions, self.start_cell, self.pbc)
        return bool((distances < _SNAPPED).all())


class State(NamedTuple):
    positions: NDArray[np.float64]
    momenta: NDArray[np.float64]
    cell: NDArray[np.float64]

    @classmethod
    def of(cls, frame: _core.Frame) -> "State":
        return cls(frame.positions, frame.momenta, frame.cell)


class _FrameResults(SinglePointCalculator):
    """The next run does not keep these as input values, which would pile up in a loop of runs."""

    name = "freshet"


class Replica:
    """Keeps its own copy of the structure.

    Attributes:
        info: What every frame of a trajectory carries.
        input_values: What only the first carries: the results and columns that came with the structure.
    """

    def __init__(self, given: Atoms) -> None:
        view = copy.copy(given)  # unlike Atoms.copy, this keeps the calculator
        view.info, view.arrays = dict(given.info), dict(given.arrays)
        if isinstance(view.calc, _FrameResults):
            view.calc = None
        atoms = full_copy(given)
        keep_input_values(view, atoms)
        set_labels_aside(atoms)
        self.atoms = atoms
        fixed = fixed_coordinates(atoms.constraints, atoms)
        if fixed is None:
            fixed = np.zeros((len(atoms), 3), bool)
        self.origin = Origin(atoms.numbers, atoms.get_masses(), fixed, atoms.pbc, atoms.positions, atoms.cell.array)
        self.input_values: dict[str, Any] = take_input_values(view)
        set_labels_aside(view)
        self.info: dict[str, Any] = view.info

    def is_moving(self) -> bool:
        return bool(self.atoms.get_momenta()[~self.origin.fixed].any())

    def as_given(self) -> State:
        return State(self.atoms.positions, self.atoms.get_momenta(), self.atoms.cell.array)

    def at(self, frame: _core.Frame) -> Atoms:
        atoms = full_copy(self.atoms)
        # Set directly, because ASE's setters would apply the constraints a second time.
        atoms.arrays.update(positions=frame.positions.copy(), momenta=frame.momenta.copy())
        atoms.cell.array[:] = frame.cell
        atoms.calc = _FrameResults(atoms, **results_of(frame))  # type: ignore[no-untyped-call]
        return atoms


def results_of(frame: _core.Frame) -> dict[str, Any]:
    results, volume = frame.results, cell_volume(frame.cell.tobytes())
    values = {"energy": results.energy, "free_energy": results.energy}
    stress = {} if volume is None else {"stress": results.virial / volume}
    return {**values, "energies": results.energies, "forces": results.forces, **stress}
