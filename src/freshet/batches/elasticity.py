"""`freshet.elastic`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from ase import Atoms, units
from ase.stress import voigt_6_to_full_3x3_strain
from numpy.typing import NDArray

from freshet.batches.equilibrium import EquilibriumStudy
from freshet.batches.functions import checked_structures
from freshet.batches.task import EQUILIBRIUM_FMAX, EQUILIBRIUM_STEPS, STRAIN, SYMPREC, check_flag, check_positive
from freshet.batches.workflows import Workflow, checked, collect
from freshet.core.devices import EngineSettings
from freshet.core.jobs import Job
from freshet.errors import StructureError
from freshet.models.potential import AnyModel, Potential, PotentialChoice

Floats = NDArray[np.float64]

_LARGEST_STRAIN = 0.2
_VOIGT = ("xx", "yy", "zz", "yz", "xz", "xy")
# The part of the stress that is even in the strain is a few per cent of the odd part, unless the atoms rearrange.
_NONLINEAR = 0.25
_NO_STIFFNESS = 1e-4  # of the largest


@dataclass(frozen=True)
class ElasticResult:
    """One crystal's elastic constants. Moduli are Voigt-Reuss-Hill averages, and None unless the crystal is stable.

    Attributes:
        atoms: The crystal that they belong to, with its results. After an error, as far as it got.
        tensor: 6 x 6 in GPa, in the input's axes and the order xx, yy, zz, yz, xz, xy; or None after an error.
        stable: Whether every strain costs energy.
        bulk_modulus: In GPa.
        shear_modulus: In GPa.
        youngs_modulus: In GPa.
        poisson_ratio: That of an isotropic solid with these moduli.
        error: Why the crystal failed, or None.
    """

    atoms: Atoms
    tensor: Floats | None = field(default=None, repr=False)
    stable: bool = False
    bulk_modulus: float | None = None
    shear_modulus: float | None = None
    youngs_modulus: float | None = None
    poisson_ratio: float | None = None
    error: str | None = None


def elastic(
    structures: Atoms | Iterable[Atoms],
    model: AnyModel,
    *,
    strain: float = STRAIN,
    relax_ions: bool = True,
    relax: bool = True,
    cell: bool = True,
    pressure: float = 0.0,
    fmax: float = EQUILIBRIUM_FMAX,
    steps: int = EQUILIBRIUM_STEPS,
    symprec: float = SYMPREC,
    device: str = "auto",
    dtype: str = "auto",
    head: str | None = None,
    threads: int | None = None,
    deterministic: bool = False,
    dispersion: str | None = None,
    xc: str | None = None,
    types: Mapping[str, str] | None = None,
    energy_unit: str | None = None,
) -> list[ElasticResult]:
    """Compute the elastic constants of many crystals together. One that fails has its own `error`.

    Args:
        structures: This and the arguments from `relax` on are as for `phonons`.
        strain: Each of the six is applied with both signs. A shear is the engineering strain.
        relax_ions: Relax the atoms in each strained cell, as they do in a real crystal.
    """
    study = ElasticStudy(relax, cell, pressure, fmax, steps, symprec, strain, relax_ions)
    given = checked_structures(structures)
    choice = PotentialChoice(model, head, dispersion, xc, types, energy_unit)
    settings = choice.settings(EngineSettings(device, dtype, threads, deterministic))
    return collect(given, study, choice.load_or_recall(), settings)


@dataclass(frozen=True)
class ElasticStudy(EquilibriumStudy):
    strain: float
    relax_ions: bool
    most_at_once: ClassVar[float] = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("relax_ions", self.relax_ions)
        check_positive("strain", self.strain, "")
        if self.strain > _LARGEST_STRAIN:
            raise ValueError(f"strain is a fraction, such as 0.005 for half a per cent, so {self.strain} is too large.")

    def failure(self, message: str) -> ElasticResult:
        return ElasticResult(Atoms(), error=message)

    def workflow(self, given: Any, potential: Potential) -> Workflow[ElasticResult]:
        atoms, job = self.own_crystal(given, potential)
        try:
            if not atoms.pbc.all():
                raise StructureError(
                    "Elastic constants need a crystal that is periodic in all directions. Check its pbc."
                )
            job = yield from self.equilibrium(atoms, job)
            stresses = yield from self._stresses(job._replace(single_point=not self.relax_ions))
            return _with_moduli(atoms, self._tensor(stresses))
        except StructureError as error:
            atoms.calc = None
            return ElasticResult(atoms, error=str(error))

    def _stresses(self, job: Job) -> Workflow[Floats]:
        """[13, 6] in GPa: with no strain, with each of the six, and with their opposites."""
        strains = self.strain * np.vstack([np.zeros(6), np.eye(6), -np.eye(6)])
        gradients = [voigt_6_to_full_3x3_strain(strain) for strain in strains]  # which includes the identity
        endings = yield [job._replace(positions=job.positions @ each, cell=job.cell @ each) for each in gradients]
        stresses = []
        for ending in endings:
            checked(ending, "A strained cell")
            if self.relax_ions and not ending.converged:
                raise StructureError(
                    f"The atoms of a strained cell did not relax to {self.fmax:g} eV/A in {self.steps} steps. Allow "
                    "more steps, or a larger fmax."
                )
            assert ending.values is not None and ending.geometry is not None
            stresses.append(ending.values.virial / abs(np.linalg.det(ending.geometry[1])) / units.GPa)
        return np.array(stresses)

    def _tensor(self, stresses: Floats) -> Floats:
        rest, plus, minus = stresses[0], stresses[1:7], stresses[7:]
        even, odd = np.abs((plus + minus) / 2 - rest).max(axis=1), (plus - minus) / 2
        if self.relax_ions and even.max() > _NONLINEAR * np.abs(odd).max():
            raise StructureError(
                f"The stress is far from linear in the strain {_VOIGT[even.argmax()]}, so the atoms probably "
                "rearrange. Look for imaginary phonons, or try a smaller strain."
            )
        tensor: Floats = (odd + odd.T) / (2 * self.strain)
        return tensor


def _with_moduli(atoms: Atoms, tensor: Floats) -> ElasticResult:
    stiffnesses = np.linalg.eigvalsh(tensor)
    if not stiffnesses[0] > _NO_STIFFNESS * abs(stiffnesses[-1]):
        return ElasticResult(atoms, tensor)
    normal, cross, shear = _sums(tensor)
    voigt = (normal + 2 * cross) / 9, (normal - cross + 3 * shear) / 15
    normal, cross, shear = _sums(np.linalg.inv(tensor))
    reuss = 1 / (normal + 2 * cross), 15 / (4 * normal - 4 * cross + 3 * shear)
    bulk, shear = (voigt[0] + reuss[0]) / 2, (voigt[1] + reuss[1]) / 2
    young = 9 * bulk * shear / (3 * bulk + shear)
    return ElasticResult(atoms, tensor, True, bulk, shear, young, young / (2 * shear) - 1)


def _sums(matrix: Any) -> tuple[float, float, float]:
    """11 + 22 + 33, 12 + 13 + 23, and 44 + 55 + 66."""
    return float(matrix[:3, :3].trace()), float(np.triu(matrix[:3, :3], 1).sum()), float(matrix[3:, 3:].trace())
