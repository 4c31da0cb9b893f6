"""One system of a run, between ASE's terms and the core's."""

import copy
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.geometry import find_mic
from numpy.typing import NDArray

from freshet import _core
from freshet.dynamics.constraints import Constraints
from freshet.structures.copies import bare_copy, full_copy
from freshet.structures.input_values import keep_input_values, set_labels_aside, take_input_values
from freshet.structures.snapshot import cell_volume

# In Angstrom and amu. A script that builds its structure again may not get the last digits again.
_SAME_START = 1e-4
_SNAPPED = 0.25  # A; more than a rounded site moves onto its special position
_FRAME_NOTES = ("force_deviation", "force_deviations", "freshet_status", "freshet_steps", "freshet_error")


class Origin(NamedTuple):
    """The structure that a replica started from."""

    numbers: NDArray[np.int64]
    masses: NDArray[np.float64]
    pbc: NDArray[np.bool_]
    start_positions: NDArray[np.float64]
    start_cell: NDArray[np.float64]
    constraints: Constraints

    def arrays(self) -> dict[str, NDArray[Any]]:
        arrays = self._asdict()
        return arrays.pop("constraints")._asdict() | arrays  # type: ignore[no-any-return]

    def matches(self, other: "Origin") -> bool:
        return all(
            mine.shape == theirs.shape and np.allclose(mine, theirs, rtol=0, atol=_SAME_START)
            for mine, theirs in zip(self.arrays().values(), other.arrays().values(), strict=True)
        )

    def resembles(self, other: "Origin") -> bool:
        """Whether the first release, which snapped no sites and read no masses, could have read one as the other."""
        constraints = self.constraints._replace(fixed=other.constraints.fixed)
        like = self._replace(masses=other.masses, constraints=constraints, start_positions=other.start_positions)
        if not (self.numbers.shape == other.numbers.shape and like.matches(other)):
            return False
        _, distances = find_mic(self.start_positions - other.start_positions, self.start_cell, self.pbc)
        return bool((distances < _SNAPPED).all())


class State(NamedTuple):
    positions: NDArray[np.float64]
    momenta: NDArray[np.float64]
    cell: NDArray[np.float64]
    supplied_energy: float = 0.0  # by the thermostat and the barostat

    @classmethod
    def of(cls, frame: _core.Frame) -> "State":
        return cls(frame.positions, frame.momenta, frame.cell, frame.supplied_energy)


class Stop(NamedTuple):
    """Of a replica that ends before the others."""

    step: int  # of its last frame
    error: str | None  # None if its committee's force deviation has passed the bound

    def notes(self) -> dict[str, Any]:
        """For `info`, under the names that the batch commands use."""
        notes = {"freshet_status": "failed" if self.error else "uncertain", "freshet_steps": self.step}
        return notes | {"freshet_error": self.error} if self.error else notes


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
        for values in (view.info, view.arrays, atoms.info, atoms.arrays) if view.calc is not given.calc else ():
            for name in _FRAME_NOTES:
                values.pop(name, None)
        keep_input_values(view, atoms)
        set_labels_aside(atoms)
        self.atoms = atoms
        self.origin = Origin(
            atoms.numbers, atoms.get_masses(), atoms.pbc, atoms.positions, atoms.cell.array, Constraints.of(atoms)
        )
        self.input_values: dict[str, Any] = take_input_values(view)
        set_labels_aside(view)
        self.info: dict[str, Any] = view.info

    def is_moving(self) -> bool:
        return bool(self.origin.constraints.free_part(self.atoms.get_momenta()).any())

    def as_given(self) -> State:
        return State(self.atoms.positions, self.atoms.get_momenta(), self.atoms.cell.array)

    def at(self, frame: _core.Frame, stop: Stop | None, has_committee: bool, more_results: dict[str, Any]) -> Atoms:
        atoms = full_copy(self.atoms)
        if has_committee:
            atoms.info["force_deviation"] = force_deviation(frame)
            atoms.arrays["force_deviations"] = frame.force_deviations.copy()
        if stop:
            atoms.info |= stop.notes()
        # Set directly, because ASE's setters would apply the constraints a second time.
        atoms.arrays.update(positions=frame.positions.copy(), momenta=frame.momenta.copy())
        atoms.cell.array[:] = frame.cell
        # The calculator copies its structure, and constraints are slow to copy.
        atoms.calc = _FrameResults(bare_copy(atoms), **results_of(frame), **more_results)  # type: ignore[no-untyped-call]
        return atoms


def force_deviation(frame: _core.Frame) -> float:
    return float(frame.force_deviations.max(initial=0))


def results_of(frame: _core.Frame) -> dict[str, Any]:
    results, volume = frame.results, cell_volume(frame.cell.tobytes())
    values = {"energy": results.energy, "free_energy": results.energy}
    stress = {} if volume is None else {"stress": results.virial / volume}
    return {**values, "energies": results.energies, "forces": results.forces, **stress}
