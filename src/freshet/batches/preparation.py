"""From ASE's structure to a job."""

import math

import numpy as np
from ase import Atoms, units
from ase.constraints import FixSymmetry
from numpy.typing import NDArray

from freshet.batches.space_group import symmetrise
from freshet.batches.symmetry import Symmetry
from freshet.batches.task import Relaxation, Task
from freshet.core.jobs import Job
from freshet.errors import StructureError
from freshet.structures.constraints import Springs, acts_as, fixed_coordinates
from freshet.structures.snapshot import cell_volume

_ROUNDING = 1e-6  # A


def make_job(label: int, atoms: Atoms, task: Task) -> Job:
    """The job shares the structure's arrays. Raises StructureError for what can't be honoured."""
    geometry = (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
    if not isinstance(task, Relaxation):
        _refuse_added_energy(atoms)
        return Job(label, *geometry)
    relax_cell = bool(task.cell) and any(atoms.pbc)
    job = Job(label, *geometry, relax_cell, pressure=_pressure(label, atoms, task) * units.GPa if relax_cell else 0.0)
    if atoms.constraints:
        job = _constrained(job, atoms, task)
    # A structure's own FixSymmetry comes first.
    if task.symprec is not None and job.rotations is None and len(atoms):
        mask, adjust_cell = (task.mask, not task.constant_shape) if relax_cell else (None, False)
        positions, cell, symmetry = symmetrise(atoms, task.symprec, job.fixed, mask, adjust_cell)
        job = job._replace(positions=positions, cell=cell, rotations=symmetry.rotations, images=symmetry.images)
    return job


def _pressure(label: int, atoms: Atoms, task: Relaxation) -> float:
    if isinstance(task.pressure, tuple):
        if label >= len(task.pressure):
            raise StructureError(f"There are only {len(task.pressure)} pressures. Give one for each structure.")
        return task.pressure[label]
    if not isinstance(task.pressure, str):
        return float(task.pressure)
    if (given := atoms.info.get(task.pressure)) is None:
        raise StructureError(f"The structure has no key {task.pressure!r} for its pressure. Add it, in GPa.")
    try:
        pressure = math.nan if isinstance(given, bool | np.bool_) or np.ndim(given) else float(given)
    except (TypeError, ValueError):
        pressure = math.nan
    if not math.isfinite(pressure):
        raise StructureError(f"The pressure {task.pressure!r} must be one number in GPa, not {given!r}.")
    return pressure


def _constrained(job: Job, atoms: Atoms, task: Relaxation) -> Job:
    symmetries = [constraint for constraint in atoms.constraints if acts_as(constraint, FixSymmetry)]
    springs, others = Springs.among((each for each in atoms.constraints if each not in symmetries), len(atoms))
    job = job._replace(springs=springs.rows) if len(springs.rows) else job
    if len(symmetries) > 1:
        raise StructureError("The structure has more than one FixSymmetry. Keep one.")
    if symmetries and cell_volume(atoms.cell.array.tobytes()) is None:
        raise StructureError(
            "FixSymmetry can't be applied, because the cell has no volume. Give the structure three finite, "
            "independent cell vectors; for a slab, use atoms.center(vacuum=10, axis=2)."
        )
    symmetry = Symmetry.of(symmetries[0], atoms) if symmetries else None
    strains = _free_strains(atoms, task, symmetry) if job.relax_cell else None
    fixed = fixed_coordinates(others, atoms, "FixAtoms, FixCartesian, FixScaled, FixSymmetry and Hookean", strains)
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
    if task.constant_shape and atoms.pbc.all():
        strains &= np.eye(3, dtype=bool)
    return strains if symmetry is None else strains & symmetry.strains()


def _refuse_added_energy(atoms: Atoms) -> None:
    """Other constraints stay on the result, where ASE applies them to the forces."""
    for constraint in atoms.constraints:
        if hasattr(constraint, "adjust_potential_energy"):
            raise StructureError(
                f"The constraint {type(constraint).__name__} adds an energy of its own, which would be left out. "
                "Remove it, or evaluate this structure through ASE with a FreshetCalculator."
            )
