"""From a job's ending back to ASE's terms."""

from dataclasses import dataclass
from typing import Any

from ase import Atoms

from freshet.batches.task import Task
from freshet.core.jobs import Ending, Values
from freshet.structures.copies import attach_results
from freshet.structures.input_values import set_labels_aside
from freshet.structures.snapshot import cell_volume


@dataclass(frozen=True)
class Result:
    """What became of one structure.

    Attributes:
        atoms: A copy of the input at its last geometry. Unless it failed, its calculator holds the results.
        energy: The potential energy in eV, or None after an error.
        converged: Whether the forces fell below `fmax`. A single point is converged unless it failed.
        steps: The optimiser's steps.
        error: Why the structure failed, or None.
    """

    atoms: Atoms
    energy: float | None
    converged: bool
    steps: int
    error: str | None


def make_result(atoms: Atoms, ending: Ending, task: Task) -> Result:
    """`atoms` is our own copy of the input, and becomes the result's."""
    if task is not None and ending.geometry is not None:
        if ending.steps:
            set_labels_aside(atoms)
        atoms.arrays["positions"], atoms.cell.array[:] = ending.geometry
    if ending.values is None:
        return Result(atoms, None, False, ending.steps, ending.error)
    attach_results(atoms, _results(atoms, ending.values))
    return Result(atoms, ending.values.energy, task is None or ending.converged, ending.steps, None)


def _results(atoms: Atoms, values: Values) -> dict[str, Any]:
    volume = cell_volume(atoms.cell.array.tobytes())
    return {
        "energy": values.energy,
        "free_energy": values.energy,
        "energies": values.energies,
        "forces": values.forces,
        "stress": None if volume is None else values.virial / volume,
    }
