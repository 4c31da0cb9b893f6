"""From ASE's structure to a job."""

from ase import Atoms
from ase.constraints import FixSymmetry

from freshet.batches.jobs import Job
from freshet.batches.symmetry import Symmetry
from freshet.batches.task import Relaxation, Task
from freshet.constraints import acts_as, fixed_coordinates
from freshet.errors import StructureError
from freshet.snapshot import cell_volume


def make_job(label: int, atoms: Atoms, task: Task) -> Job:
    """The job shares the structure's arrays. Raises StructureError for what can't be honoured."""
    geometry = (atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
    if task is None:
        _refuse_added_energy(atoms)
        return Job(label, *geometry)
    relax_cell = bool(task.cell) and any(atoms.pbc)
    if relax_cell:
        _need_volume(atoms, "The cell can't relax")
    job = Job(label, *geometry, relax_cell)
    return _constrained(job, atoms, task) if atoms.constraints else job


def _constrained(job: Job, atoms: Atoms, task: Relaxation) -> Job:
    symmetries = [constraint for constraint in atoms.constraints if acts_as(constraint, FixSymmetry)]
    others = [constraint for constraint in atoms.constraints if constraint not in symmetries]
    fixed = fixed_coordinates(others, len(atoms), "FixAtoms, FixCartesian and FixSymmetry")
    if not symmetries:
        return job._replace(fixed=fixed)
    if len(symmetries) > 1:
        raise StructureError("The structure has more than one FixSymmetry. Keep one.")
    _need_volume(atoms, "FixSymmetry can't be applied")
    symmetry = Symmetry.of(symmetries[0], atoms)
    if fixed is not None:
        symmetry.check_fixed(fixed)
    if job.relax_cell and task.mask is not None:
        symmetry.check_mask(task.mask)
    return job._replace(fixed=fixed, rotations=symmetry.rotations, images=symmetry.images)


def _need_volume(atoms: Atoms, consequence: str) -> None:
    if cell_volume(atoms.cell.array.tobytes()) is None:
        raise StructureError(
            f"{consequence}, because the cell has no volume. Give the structure three finite, independent cell "
            "vectors; for a slab, use atoms.center(vacuum=10, axis=2)."
        )


def _refuse_added_energy(atoms: Atoms) -> None:
    """Other constraints stay on the result, where ASE applies them to the forces."""
    for constraint in atoms.constraints:
        if hasattr(constraint, "adjust_potential_energy"):
            raise StructureError(
                f"The constraint {type(constraint).__name__} adds an energy of its own, which would be left out. "
                "Remove it, or evaluate this structure through ASE with a FreshetCalculator."
            )
