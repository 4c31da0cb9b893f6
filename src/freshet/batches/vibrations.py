"""`freshet.phonons`. phonopy chooses the displacements and makes the force constants; the forces are ours."""

import contextlib
import importlib.util
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike, NDArray

from freshet.batches.equilibrium import EquilibriumStudy
from freshet.batches.functions import checked_structures
from freshet.batches.phonon_cells import default_supercell, primitive_matrix
from freshet.batches.space_group import periodic_box, symmetrise
from freshet.batches.task import (
    DISPLACEMENT,
    EQUILIBRIUM_FMAX,
    EQUILIBRIUM_STEPS,
    MIN_LENGTH,
    SYMPREC,
    check_flag,
    check_positive,
)
from freshet.batches.workflows import Workflow, checked, collect
from freshet.core.devices import EngineSettings
from freshet.errors import FreshetError, StructureError
from freshet.graph import State
from freshet.models.potential import AnyModel, Potential, PotentialChoice
from freshet.structures.from_pymatgen import is_structure

if TYPE_CHECKING:
    from phonopy import Phonopy

Matrix = tuple[tuple[int, ...], ...]

_POLONIUM = 84
_LEFT_BY_RELAXING, _LEFT_BY_ROUNDING = 1e-3, 1e-4  # A
_MOST_ATOMS = 20_000  # phonopy's tables grow with their square


class PhononResult(NamedTuple):
    atoms: Atoms  # the unit cell, as far as it got
    phonopy: "Phonopy | None"
    error: str | None


def phonons(
    structures: Atoms | Iterable[Atoms],
    model: AnyModel,
    *,
    supercell: ArrayLike | None = None,
    min_length: float = MIN_LENGTH,
    displacement: float = DISPLACEMENT,
    primitive: bool = True,
    symmetry: bool = True,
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
) -> Any:
    """Compute the force constants of many crystals together. It needs the extra `phonopy`.

    One structure gives a `phonopy.Phonopy`, or raises StructureError. Several give a list, in which one that failed
    has its StructureError in place of that object.

    Args:
        structures: Crystals or slabs, from ASE or pymatgen. They are not changed.
        model: This and the arguments from `device` on are as for `relax`, but the dtype "auto" is float64.
        supercell: Three repeats of the given cell, or phonopy's 3 x 3 matrix. By default each crystal gets its own.
        min_length: Of that supercell's vectors, in A.
        displacement: In A.
        primitive: Give the phonons of the primitive cell. If False, or if it is primitive, those of the given cell.
        symmetry: phonopy's `is_symmetry`. Without it there are more force calls, but phonopy needs far less time to
            set up, which is what counts on a GPU. The relaxation keeps the symmetry in any case.
        relax: First relax each structure, with its symmetry kept.
        cell: Let its cell relax too.
        pressure: On that cell, in GPa.
        fmax: For the relaxation, in eV/A.
        steps: The most for the relaxation. A structure that needs more fails.
        symprec: How far an atom may lie from its symmetric place before the relaxation, in A.
    """
    study = PhononStudy(
        relax,
        cell,
        pressure,
        fmax,
        steps,
        symprec,
        supercell_matrix(supercell),
        min_length,
        displacement,
        primitive,
        symmetry,
    )
    given = checked_structures(structures)
    choice = PotentialChoice(model, head, dispersion, xc, types, energy_unit)
    settings = choice.settings(EngineSettings(device, dtype, threads, deterministic))
    results = collect(given, study, choice.load_or_recall(), settings)
    if is_structure(structures) and results[0].error is not None:
        raise StructureError(results[0].error)
    if failed := [place for place, result in enumerate(results) if result.error is not None]:
        first = f"The first is number {failed[0]}: {results[failed[0]].error}"
        warnings.warn(f"{len(failed)} of {len(results)} structures have no phonons. {first}", stacklevel=2)
    objects = [result.phonopy or StructureError(result.error) for result in results]
    return objects[0] if is_structure(structures) else objects


def supercell_matrix(supercell: ArrayLike | None) -> Matrix | None:
    if supercell is None:
        return None
    given = np.asarray(supercell)
    if given.shape in ((3,), (3, 3)) and given.dtype.kind in "iuf" and (given % 1 == 0).all():
        matrix = np.diag(given) if given.ndim == 1 else given
        if np.linalg.det(matrix) > 0.5 and (given.ndim == 2 or given.min() > 0):
            return tuple(map(tuple, matrix.astype(int).tolist()))
    raise ValueError(
        f"supercell must be three whole repeats, or 3 x 3 whole numbers with a positive determinant, not {supercell!r}."
    )


@dataclass(frozen=True)
class PhononStudy(EquilibriumStudy):
    supercell: Matrix | None
    min_length: float
    displacement: float
    primitive: bool
    symmetry: bool
    # phonopy takes seconds and tens of megabytes for each, so more would only delay the results.
    most_at_once: ClassVar[float] = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("min_length", self.min_length, "A")
        check_positive("displacement", self.displacement, "A")
        check_flag("primitive", self.primitive)
        check_flag("symmetry", self.symmetry)
        if self.supercell is not None and self.min_length != MIN_LENGTH:
            raise ValueError("min_length chooses a supercell, so it can't be given beside one. Leave one of them out.")
        if importlib.util.find_spec("phonopy") is None:
            raise FreshetError("Phonons need phonopy, which is not installed. Run: pip install phonopy")

    def failure(self, message: str) -> PhononResult:
        return PhononResult(Atoms(), None, message)

    def workflow(self, given: Any, potential: Potential) -> Workflow[PhononResult]:
        atoms, job = self.own_crystal(given, potential)
        try:
            if atoms.pbc.sum() < 2:
                raise StructureError(
                    "Phonons need a crystal or a slab. Check the pbc; for a molecule, use the calculator's get_hessian."
                )
            job = yield from self.equilibrium(atoms, job)
            with phonopy_errors():
                crystal = self._exactly_symmetric(atoms)
                matrix = self._supercell_of(crystal, job.state)
                phonopy = _make_phonopy(crystal, matrix, self.primitive, self.symmetry)
                phonopy.generate_displacements(distance=self.displacement)
            large = phonopy.supercell
            job = job._replace(numbers=large.numbers, cell=large.cell)
            endings = yield [job._replace(positions=each) for each in _displaced(large.positions, phonopy.dataset)]
            values = [checked(ending, "A supercell").values for ending in endings]
            with phonopy_errors():
                phonopy.forces = np.array([each.forces for each in values if each is not None])
                phonopy.produce_force_constants(calculate_full_force_constants=False, show_drift=False)
                phonopy.symmetrize_force_constants(show_drift=False)
        except StructureError as error:
            atoms.calc = None
            return PhononResult(atoms, None, str(error))
        return PhononResult(atoms, phonopy, None)

    def _exactly_symmetric(self, atoms: Atoms) -> Atoms:
        """A relaxation may end very near a higher symmetry, of which phonopy would find an inconsistent part."""
        crystal = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc, masses=_masses(atoms))
        tolerance = min(self.symprec, _LEFT_BY_RELAXING if self.relax else _LEFT_BY_ROUNDING)
        crystal.positions, crystal.cell, _ = symmetrise(crystal, tolerance, None, None, adjust_cell=True)
        return crystal

    def _supercell_of(self, atoms: Atoms, state: State | None) -> NDArray[np.int64]:
        matrix = default_supercell(atoms, self.min_length) if self.supercell is None else np.array(self.supercell)
        if any((each[~atoms.pbc] != np.eye(3)[~atoms.pbc]).any() for each in (matrix, matrix.T)):
            raise StructureError("The supercell repeats a slab along the vector that is not periodic. Give it 1 there.")
        cells = round(np.linalg.det(matrix))
        if cells * len(atoms) > _MOST_ATOMS:
            raise StructureError(
                f"The supercell would have {cells * len(atoms):,} atoms, which is too many for phonopy. Choose a "
                "smaller one."
            )
        if cells > 1 and state is not None and (state.charge or (state.spin or 1) != 1):
            raise StructureError(
                "The model reads the charge and spin of a whole cell, so a supercell of this ion or magnet would be "
                "another material to it. Build a large cell, state its charge and spin, and use the supercell 1 1 1."
            )
        return matrix


def _make_phonopy(atoms: Atoms, supercell: NDArray[np.int64], primitive: bool, symmetry: bool) -> "Phonopy":
    from phonopy import Phonopy
    from phonopy.structure.atoms import PhonopyAtoms

    box = periodic_box(atoms)
    scaled = atoms.positions @ np.linalg.inv(box)
    # phonopy wraps atoms into its cell, which would cut a slab in two.
    scaled[:, ~atoms.pbc] += 0.5 - scaled[:, ~atoms.pbc].mean(axis=0)
    unit = PhonopyAtoms(atoms.get_chemical_symbols(), cell=box, scaled_positions=scaled, masses=_masses(atoms))
    # phonopy's symmetry is blind to masses.
    has_one_isotope = len(set(zip(atoms.numbers, atoms.get_masses(), strict=True))) == len(set(atoms.numbers))
    matrix = primitive_matrix(unit, atoms.pbc) if primitive and has_one_isotope else np.eye(3)
    return Phonopy(unit, supercell, primitive_matrix=matrix, is_symmetry=symmetry and has_one_isotope)


def _masses(atoms: Atoms) -> NDArray[np.float64] | None:
    """None for phonopy's own, which it lacks for most elements from polonium on."""
    return atoms.get_masses() if atoms.has("masses") or atoms.numbers.max() >= _POLONIUM else None


def _displaced(positions: NDArray[np.float64], dataset: Any) -> Iterator[NDArray[np.float64]]:
    for entry in dataset["first_atoms"]:
        moved = positions.copy()
        moved[entry["number"]] += entry["displacement"]
        yield moved


@contextlib.contextmanager
def phonopy_errors() -> Iterator[None]:
    try:
        yield
    except FreshetError:
        raise
    except Exception as error:  # phonopy and spglib raise many kinds
        raise StructureError(f"phonopy can't treat this structure: {error or type(error).__name__}") from None
