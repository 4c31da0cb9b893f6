"""From a job's ending back to ASE's terms."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms
from numpy.typing import NDArray

from freshet.batches.task import Relaxation, Task
from freshet.core.jobs import Ending, Values
from freshet.structures import electric
from freshet.structures.copies import attach_results, full_copy
from freshet.structures.input_values import set_aside, set_labels_aside
from freshet.structures.snapshot import cell_volume

Attach = Callable[[Atoms, dict[str, Any]], None]


@dataclass(frozen=True)
class Result:
    """What became of one structure.

    Attributes:
        atoms: A copy of the input at its last geometry. Unless it failed, its calculator holds the results.
        energy: The potential energy in eV, or None after an error and for a model of dipoles alone.
        converged: Whether the forces fell below `fmax`. A single point is converged unless it failed.
        steps: The optimiser's steps.
        error: Why the structure failed, or None.
        trajectory: If it was asked for, the structure with its results before the first step and after each.
        descriptors: If they were asked for, a row for each atom, or their mean.
    """

    atoms: Atoms
    energy: float | None
    converged: bool
    steps: int
    error: str | None
    trajectory: list[Atoms] | None = field(default=None, repr=False)
    descriptors: NDArray[np.float64] | None = field(default=None, repr=False)


def make_result(atoms: Atoms, ending: Ending, task: Task, attach: Attach = attach_results) -> Result:
    """`atoms` is our own copy of the input, and becomes the result's."""
    trajectory = None
    if isinstance(task, Relaxation):
        if task.trajectory:
            trajectory = [fill_in(full_copy(atoms), step, attach) for step in ending.trajectory]
        fill_in(atoms, ending, attach)
    elif ending.values is not None:
        attach(atoms, _all_results(atoms, ending.values))
    if ending.values is None:
        return Result(atoms, None, False, ending.steps, ending.error, trajectory)
    if ending.descriptors is not None:
        for values in (atoms.info, atoms.arrays):
            set_aside(values, ["descriptors"])
        (atoms.info if ending.descriptors.ndim == 1 else atoms.arrays)["descriptors"] = ending.descriptors
    converged = ending.converged or not isinstance(task, Relaxation)
    return Result(
        atoms, atoms.calc.results.get("energy"), converged, ending.steps, None, trajectory, ending.descriptors
    )


def fill_in(atoms: Atoms, ending: Ending, attach: Attach = attach_results) -> Atoms:
    """Gives our own copy of a structure the geometry and results of the ending, as far as it has them."""
    if ending.geometry is not None:
        positions, cell = ending.geometry
        if (
            ending.steps
            or positions.tobytes() + cell.tobytes() != atoms.positions.tobytes() + atoms.cell.array.tobytes()
        ):
            set_labels_aside(atoms)
        atoms.arrays["positions"], atoms.cell.array[:] = positions, cell
    if ending.values is not None:
        attach(atoms, _all_results(atoms, ending.values))
    return atoms


def _all_results(atoms: Atoms, values: Values) -> dict[str, Any]:
    """For the calculator. A polarizability goes into `info` as well."""
    results = {} if math.isnan(values.energy) else _results(atoms, values)
    if values.outputs:
        results |= electric.electric_results(values.outputs, atoms.positions, values.charge)
        results[electric.BORN_CHARGES] = values.born_charges
    if "polarizability" in results:  # ASE writes only the results that it knows
        set_aside(atoms.info, ["polarizability"])
        atoms.info["polarizability"] = results["polarizability"]
    return results


def _results(atoms: Atoms, values: Values) -> dict[str, Any]:
    volume = cell_volume(atoms.cell.array.tobytes())
    return {
        "energy": values.energy,
        "free_energy": values.energy,
        "energies": values.energies,
        "forces": values.forces,
        "stress": None if volume is None else values.virial / volume,
    }
