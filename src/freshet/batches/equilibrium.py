"""What phonons and elastic constants share: both are finite differences about a crystal's equilibrium."""

from collections.abc import Iterable
from dataclasses import dataclass

from ase import Atoms
from ase.constraints import FixSymmetry

from freshet.batches.preparation import make_job
from freshet.batches.result import fill_in
from freshet.batches.stream import own_copy, state_of
from freshet.batches.task import Relaxation, check_flag, check_positive
from freshet.batches.workflows import Workflow, checked
from freshet.core.jobs import Job
from freshet.errors import StructureError
from freshet.models.potential import Potential
from freshet.structures.constraints import acts_as


@dataclass(frozen=True)
class EquilibriumStudy:
    relax: bool
    cell: bool
    pressure: float
    fmax: float
    steps: int
    symprec: float

    def __post_init__(self) -> None:
        check_flag("relax", self.relax)
        check_positive("fmax", self.fmax, "eV/A")
        if isinstance(self.pressure, Iterable):
            raise ValueError(f"pressure must be one number in GPa, not {self.pressure!r}.")
        if self.pressure and not (self.relax and self.cell):
            raise ValueError("pressure acts only on a cell that relaxes. Let it relax, or leave the pressure out.")
        self.relaxation()

    def relaxation(self) -> Relaxation:
        return Relaxation(self.fmax, self.cell, self.steps, "lbfgs", self.pressure, None, symprec=self.symprec)

    def needs_float64(self) -> bool:
        return True

    def own_crystal(self, given: object, potential: Potential) -> tuple[Atoms, Job]:
        """A copy, and its single point."""
        atoms = own_copy(given, potential)
        if not len(atoms):
            raise StructureError("The structure has no atoms.")
        for constraint in atoms.constraints:
            if not acts_as(constraint, FixSymmetry):
                raise StructureError(
                    f"The structure has the constraint {type(constraint).__name__}, but all atoms must be free to "
                    "respond. Remove it, or the file's selective dynamics."
                )
        return atoms, make_job(0, atoms, None)._replace(state=state_of(atoms, given, potential), single_point=True)

    def equilibrium(self, atoms: Atoms, job: Job) -> Workflow[Job]:
        """Takes the structure there, and gives it its results. Returns its single point at that geometry."""
        first = job
        if self.relax:
            # With no magnetic moments, since the model is blind to them and has the symmetry of the atoms alone.
            bare = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, info=atoms.info)
            bare.constraints = atoms.constraints
            first = make_job(0, bare, self.relaxation())._replace(state=job.state)
        [ending] = yield [first]
        fill_in(atoms, checked(ending, "The relaxation" if self.relax else "The structure"))
        if self.relax and not ending.converged:
            raise StructureError(
                f"The structure did not relax to {self.fmax:g} eV/A in {self.steps} steps. Allow more steps, or a "
                "larger fmax."
            )
        return job._replace(positions=atoms.positions, cell=atoms.cell.array)
