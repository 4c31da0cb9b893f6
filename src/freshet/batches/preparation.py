"""From ASE's structure to a job."""

import numpy as np
from ase import Atoms
from ase.constraints import FixSymmetry
from numpy.typing import NDArray

from freshet.batches.symmetry import Symmetry
from freshet.batches.task import Relaxation, Task
from freshet.core.jobs import Job
from freshet.errors import StructureError
from freshet.structures.constraints import acts_as, fixed_coordinates
from freshet.structures.snapshot import cell_volume

_ROUNDING = 1e-6  # A


def make_job(label: int, atoms: Atoms, task: Task) -> Job:
    """The job shares the structure's arrays. Raises StructureError for what can't be honoured."""
    geometry = (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
    if task is None:
        _refuse_added_energy(atoms)
        return Job(label, *geometry)
    relax_cell = bool(task.cell) and any(atoms.pbc)
    job = Job(label, *geometry, relax_cell)
    return _constrained(job, atoms, task) if atoms.constraints else job


def _constrained(job: Job, atoms: Atoms, task: Relaxation) -> Job:
    symmetries = [constraint for constraint in atoms.constraints if acts_as(constraint, FixSymmetry)]
    others = [constraint for constraint in atoms.constraints if constraint not in symmetries]
    if len(symmetries) > 1:
        raise StructureError("The structure has more than one FixSymmetry. Keep one.")
    if symmetries and cell_volume(atoms.cell.array.tobytes()) is None:
        raise StructureError(
            "FixSymmetry can't be applied, because the cell has no volume. Give the structure three finite, "
            "independent cell vectors; for a slab, use atoms.center(vacuum=10, axis=2)."
        )
    symmetry = Symmetry.of(symmetries[0], atoms) if symmetries else None
    strains = _free_strains(atoms, task, symmetry) if job.relax_cell else None
    fixed = fixed_coordinates(others, atoms, "FixAtoms, FixCartesian, FixScaled and FixSymmetry", strains)
    if symmetry is None:
        return job._replace(fixed=fixed)
    if fixed is not None:
        symmetry.check_fixed(fixed)
    if job.relax_cell and task.mask is not None:
        symmetry.check_mask(task.mask)
    return job._replace(fixed=fixed, rotations=symmetry.rotations, images=symmetry.images)


def _free_strains(atoms: Atoms, task: Relaxation, symmetry: Symmetry | None) -> NDArray[np.bool_]:
    axes = (np.abs(atoms.cell.array[atoms.pbc]) > _ROUNDING).any(axis=0)  # those that the periodic vectors reach
    strains: NDArray[np.bool_] = np.outer(axes, axes) & (True if task.mask is None else np.array(task.mask))
    return strains if symmetry is None else strains & symmetry.strains()


def _refuse_added_energy(atoms: Atoms) -> None:
    """Other constraints stay on the result, where ASE applies them to the forces."""
    for constraint in atoms.constraints:
        if hasattr(constraint, "adjust_potential_energy"):
            raise StructureError(
                f"The constraint {type(constraint).__name__} adds an energy of its own, which would be left out. "
                "Remove it, or evaluate this structure through ASE with a FreshetCalculator."
            )
